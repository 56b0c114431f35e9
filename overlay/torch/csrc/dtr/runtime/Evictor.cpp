#include <torch/csrc/dtr/runtime/Evictor.h>

#include <torch/csrc/dtr/runtime/Report.h>
#include <torch/csrc/dtr/support/ThreadState.h>

namespace torch::dtr {

void Evictor::makeRoom(Pool pool, size_t bytes, size_t slack) {
  // By index: a deleter may run Python code, and that may open a block.
  for (size_t i = 0; i < limits_.open.size() && !thread_state.unlimited; ++i) {
    const std::shared_ptr<Budget> budget = limits_.open[i];
    const int64_t limit = budget->limit(pool);
    while (limit != kUnlimited) {
      const int64_t used = ledger_.used(pool, *budget);
      const int64_t over = used + static_cast<int64_t>(bytes) - limit;
      const bool possible = bytes <= static_cast<size_t>(limit);
      if (possible && over + static_cast<int64_t>(slack) > 0 &&
          evictSome(pool, over + slack)) {
        continue;
      }
      if (possible && over <= 0) {
        break;
      }
      if (!possible || !storages_.history.freeOrphans(over)) {
        refuse(storages_, pool, limit, used, bytes);
      }
    }
  }
}

bool Evictor::evictSome(Pool pool, size_t bytes, Need need) {
  size_t freed = 0;
  while (freed < bytes) {
    Value* victim = policy.pickVictim(pool);
    if (victim == nullptr ||
        (need == Need::Spare && !Policy::isSpare(*victim))) {
      break;
    }
    const size_t size = victim->bytes;
    freed += evict(*victim) ? size : 0;
  }
  return freed > 0;
}

bool Evictor::evict(Value& value) {
  const bool live = value.live();
  const Pool pool = value.pool;
  const uint64_t id = static_cast<Buffer&>(value).id;
  const bool evicted = storages_.graph.evict(value);
  if (evicted && live) {
    observers_.tell(&Observer::evicted, pool, id);
  }
  return evicted;
}

void Evictor::evictAll() {
  Graph& graph = storages_.graph;
  for (Pool pool = 0; pool < graph.poolCount(); ++pool) {
    // Backwards, because the last candidate moves into an evicted one's place.
    for (size_t slot = graph.candidates(pool).size(); slot-- > 0;) {
      if (slot < graph.candidates(pool).size()) {
        evict(*graph.candidates(pool)[slot]);
      }
    }
  }
}

} // namespace torch::dtr
