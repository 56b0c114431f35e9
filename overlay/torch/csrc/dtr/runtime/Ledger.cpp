#include <torch/csrc/dtr/runtime/Ledger.h>

#include <unistd.h>

#include <fstream>

namespace torch::dtr {
namespace {

// Less is not worth an eviction, and more is no code but a mapped data set.
constexpr int64_t kLeastCode = 1 << 20;
constexpr int64_t kMostCode = 32 << 20;
constexpr double kMappedSeconds = 0.005;

} // namespace

Ledger::Usage Ledger::tightest(Pool pool) const {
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

int64_t Ledger::codeSlack() const {
  if (limits_.deterministic() || limits_.least(0) == kUnlimited) {
    return 0;
  }
  if (mapped_age_.seconds() > kMappedSeconds) {
    mapped_ = mappedBytes();
    mapped_age_ = {};
  }
  const int64_t grown = mapped_ - limits_.open.front()->mapped_base;
  // More comes with each new kernel, after its memory has been allocated.
  return grown < kLeastCode ? 0 : std::min(2 * grown, kMostCode);
}

int64_t Ledger::mappedBytes() {
  int64_t size = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> size >> resident >> shared;
  return shared * sysconf(_SC_PAGESIZE);
}

} // namespace torch::dtr
