#pragma once

#include <torch/csrc/dtr/runtime/Limits.h>
#include <torch/csrc/dtr/storage/History.h>

namespace torch::dtr {

// The bytes that count against each budget. Needs the runtime's lock.
class Ledger {
 public:
  Ledger(const Allocators& allocators, const Limits& limits, const Graph& graph)
      : allocators_(allocators), limits_(limits), graph_(graph) {}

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
  Usage tightest(Pool pool) const {
    Usage usage{used(pool), std::nullopt};
    for (const auto& budget : limits_.open) {
      const int64_t own = used(pool, *budget);
      const int64_t limit = budget->limit(pool);
      if (limit != kUnlimited &&
          (!usage.limit || limit - own < *usage.limit - usage.bytes)) {
        usage = {own, limit};
      }
    }
    return usage;
  }

  // The records of many small calls, ours and autograd's, are host memory too.
  // This is the room to leave for them, so that the process keeps to the limit.
  int64_t hostSlack() const {
    const int64_t limit = limits_.least(0);
    const int64_t records = graph_.callCount() * kBytesPerCall;
    const int64_t tolerated = std::max(limit / 128, kToleratedRecordBytes);
    return std::clamp<int64_t>(records - tolerated, 0, limit / 4);
  }

 private:
  static constexpr int64_t kToleratedRecordBytes = 256 << 10;

  const Allocators& allocators_;
  const Limits& limits_;
  const Graph& graph_;
};

} // namespace torch::dtr
