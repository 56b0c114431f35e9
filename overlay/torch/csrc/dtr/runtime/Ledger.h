#pragma once

#include <torch/csrc/dtr/runtime/Limits.h>
#include <torch/csrc/dtr/storage/History.h>
#include <torch/csrc/dtr/support/Stopwatch.h>

namespace torch::dtr {

// The bytes that count against each budget. Needs the runtime's lock.
class Ledger {
 public:
  Ledger(
      const Allocators& allocators,
      const Limits& limits,
      const History& history)
      : allocators_(allocators), limits_(limits), history_(history) {}

  int64_t used(Pool pool) const {
    return allocators_.of(pool).usedBytes(pool);
  }
  int64_t used(Pool pool, const Budget& budget) const {
    return used(pool) - (pool == 0 ? budget.host_base : 0);
  }

  struct Usage {
    int64_t bytes;
    std::optional<int64_t> limit;
  };
  // By the open budget that has the least room in the pool.
  Usage tightest(Pool pool) const;

  // The records of many small calls, ours and autograd's, are host memory too.
  // This is the room to leave for them, so that the process keeps to the limit.
  int64_t historySlack() const {
    return std::min<int64_t>(history_.bytes(), limits_.least(0) / 4);
  }
  // So is the code of the libraries that a first step pages in.
  int64_t codeSlack() const;
  static int64_t mappedBytes();

 private:
  const Allocators& allocators_;
  const Limits& limits_;
  const History& history_;
  mutable int64_t mapped_ = 0;
  mutable Stopwatch mapped_age_;
};

} // namespace torch::dtr
