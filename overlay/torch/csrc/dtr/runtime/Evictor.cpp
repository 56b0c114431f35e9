#include <torch/csrc/dtr/runtime/Evictor.h>

#include <torch/csrc/dtr/runtime/Report.h>
#include <torch/csrc/dtr/support/Lock.h>
#include <torch/csrc/dtr/support/ThreadState.h>

namespace torch::dtr {
namespace {

// Once no more than this part of the limit is left to evict, that is the small
// and dear values, which go only where there is no other way.
constexpr int64_t kCrumbs = 256;

} // namespace

Evictor::Evictor(
    Storages& storages,
    const Allocators& allocators,
    Fingerprints& fingerprints,
    Limits& limits,
    const Ledger& ledger,
    Observers& observers)
    : headroom(allocators, ledger),
      policy(storages.graph),
      planner(storages.graph, policy),
      storages_(storages),
      allocators_(allocators),
      fingerprints_(fingerprints),
      limits_(limits),
      ledger_(ledger),
      observers_(observers) {
  planner.host_of = [this](Pool pool) {
    const Courier* courier = policy.courierOf(pool);
    return courier != nullptr && limits_.mostOffloaded() > 0
        ? Host{courier->link.bytesPerSecond(), limits_.mostOffloaded()}
        : Host();
  };
}

void Evictor::followHeadroom(Pool pool, size_t bytes) {
  for (const auto& budget : limits_.open) {
    headroom.follow(*budget, pool, bytes);
  }
}

void Evictor::makeRoom(Pool pool, size_t bytes, size_t slack) {
  followHeadroom(pool, bytes);
  if (planner.recording()) {
    if (const auto [used, limit] = ledger_.tightest(pool); limit) {
      const int64_t passing = pool == 0 ? code_slack_ : 0;
      planner.allocating(
          pool, *limit, *limit - used - slack + passing, passing, bytes);
    }
  }
  // Not in the middle of an update, which other threads must not see.
  bool may_collect = Lock::heldOnce() && !thread_state.optional_restore;
  // By index: a deleter may run Python code, and that may open a block.
  for (size_t i = 0; i < limits_.open.size() && !thread_state.unlimited; ++i) {
    const std::shared_ptr<Budget> budget = limits_.open[i];
    const int64_t limit = budget->limit(pool);
    while (limit != kUnlimited) {
      const int64_t used = ledger_.used(pool, *budget);
      const int64_t over = used + static_cast<int64_t>(bytes) - limit;
      const bool possible =
          bytes <= static_cast<size_t>(limit + budget->grace(pool));
      if (possible && over + static_cast<int64_t>(slack) > 0 &&
          evictSome(pool, over + slack, over > 0 ? Need::Any : Need::Spare)) {
        continue;
      }
      if (possible && over <= budget->grace(pool)) {
        break;
      }
      if (possible && std::exchange(may_collect, false)) {
        collect_garbage();
        continue;
      }
      if (possible && storages_.history.freeOrphans(over)) {
        continue;
      }
      if (!budget->lingers || !giveUpLingering()) {
        fail(pool, limit, used, bytes);
      }
      break;
    }
  }
}

size_t Evictor::hostSlack(size_t bytes) {
  const int64_t slack = ledger_.historySlack();
  code_slack_ = 0;
  if (limits_.awaits_backward || storages_.graph.evictedBytes(0) > 0) {
    code_slack_ = std::min(ledger_.codeSlack(), limits_.least(0) / 4 - slack);
    return slack + code_slack_;
  }
  if (slack == 0) {
    return 0;
  }
  // No backward pass is due, and the tensors fit. To evict one for the sake of
  // the history would be the first and only use of that history.
  const auto [used, limit] = ledger_.tightest(0);
  if (limit && used + int64_t(bytes) + slack > *limit) {
    storages_.history.dropIfLong();
  }
  return 0;
}

void Evictor::handleThrashing(Pool pool) {
  if (!giveUpLingering()) {
    const auto [used, limit] = ledger_.tightest(pool);
    fail(pool, limit.value_or(used), used, 0);
  }
}

void Evictor::fail(Pool pool, int64_t limit, int64_t used, size_t bytes) try {
  const auto follows = [&](const auto& budget) {
    return budget->limit(pool) == limit && budget->grace(pool) > 0;
  };
  refuse(
      storages_.graph,
      {pool,
       limit,
       used,
       bytes,
       limits_.awaits_backward,
       std::any_of(limits_.open.begin(), limits_.open.end(), follows),
       limits_.offloaded_bytes,
       pool > 0 ? limits_.mostOffloaded() : 0});
} catch (const c10::OutOfMemoryError& error) {
  observers_.tellRefusal(pool, bytes, error);
  throw;
}

bool Evictor::giveUpLingering() {
  Budget* budget = limits_.lingering();
  return budget != nullptr && !thread_state.optional_restore &&
      !std::exchange(budget->lifted, true);
}

bool Evictor::evictSome(Pool pool, size_t bytes, Need need) {
  size_t freed = 0;
  bool may_offload = courierOf(pool) != nullptr;
  const size_t crumbs =
      need == Need::Spare && pool == 0 ? limits_.least(pool) / kCrumbs : 0;
  while (freed < bytes && storages_.graph.candidateBytes(pool) >= crumbs) {
    Value* victim = policy.pickVictim(pool);
    if ((victim == nullptr || !Policy::isSpare(*victim)) &&
        std::exchange(may_offload, false)) {
      freed += offloadKept(pool, bytes - freed);
      continue;
    }
    if (victim == nullptr ||
        (need == Need::Spare && !Policy::isSpare(*victim))) {
      break;
    }
    const size_t size = victim->bytes;
    freed += displace(*victim) ? size : 0;
  }
  return freed > 0;
}

Evictor::Route::Route(Evictor& owner, Pool pool)
    : link(
          pool,
          owner.storages_,
          owner.allocators_,
          owner.limits_,
          owner.ledger_,
          owner.observers_),
      courier(owner.storages_.graph, pool, link) {}

Courier* Evictor::courierOf(Pool pool) {
  if (pool == 0 || limits_.mostOffloaded() == 0) {
    return nullptr;
  }
  if (routes_.count(pool) == 0) {
    Route& route = routes_.try_emplace(pool, *this, pool).first->second;
    policy.setCourier(pool, route.courier);
  }
  return policy.courierOf(pool);
}

size_t Evictor::offloadKept(Pool pool, size_t bytes) {
  Route& route = routes_.at(pool);
  // By address, since one eviction may take another value with it.
  std::vector<void*> blocks;
  for (const Buffer* buffer : route.link.keptValues()) {
    blocks.push_back(buffer->data());
  }
  size_t freed = 0;
  for (size_t i = 0; i < blocks.size() && freed < bytes; ++i) {
    Buffer* buffer = Buffer::onDeviceAt(blocks[i]);
    if (buffer != nullptr && route.courier.send(*buffer)) {
      const size_t size = buffer->bytes;
      freed += displace(*buffer) ? size : 0;
    }
  }
  return freed;
}

void Evictor::beginStep(Pool pool) {
  followHeadroom(pool, 0);
  if (const auto route = routes_.find(pool); route != routes_.end()) {
    limits_.askHostAgain();
    route->second.link.beginStep();
    route->second.courier.beginStep();
  }
}

void Evictor::tend(Pool pool) {
  try {
    const FlagGuard optional(thread_state.optional_restore);
    policy.tend(pool);
  } catch (const c10::OutOfMemoryError&) {
    // A fetch ahead has found no place, and is left until it is needed.
  }
}

void Evictor::emptyHostCache() {
  for (auto& [pool, route] : routes_) {
    route.link.emptyCache();
  }
}

bool Evictor::displace(Value& value) {
  if (courierOf(value.pool) == nullptr) {
    return evict(value);
  }
  // Its pointer may turn out to have been taken, and then it is gone already.
  if (value.live() && !storages_.graph.refresh(value)) {
    return false;
  }
  policy.evicting(value);
  return evict(value);
}

bool Evictor::evict(Value& value) {
  const bool live = value.live();
  const Pool pool = value.pool;
  const uint64_t id = static_cast<Buffer&>(value).id;
  if (value.state == State::Evictable && value.locks == 0) {
    fingerprints_.take(static_cast<Buffer&>(value));
  }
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
