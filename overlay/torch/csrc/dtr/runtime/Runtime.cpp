#include <torch/csrc/dtr/runtime/Runtime.h>

#include <c10/util/Logging.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/dtr/support/ThreadState.h>

namespace torch::dtr {

Runtime::Runtime() {
  const auto telling = [this](auto method) {
    return [this, method](const auto&... arguments) {
      observers.tell(method, arguments...);
    };
  };
  history.on_restored = telling(&Observer::restored);
  storages.on_free = telling(&Observer::freed);
  storages.on_death = telling(&Observer::died);
  replays.on_replay = telling(&Observer::replayed);
}

void Runtime::activate() {
  C10_LOG_API_USAGE_ONCE("torch.dtr");
  active() ? intercept(true) : setActive(true);
}

void Runtime::open(std::shared_ptr<Budget> budget) {
  activate();
  budget->host_base = budget->is_block ? ledger.used(0) : 0;
  limits.open.push_back(std::move(budget));
  evictor.policy.reset();
  budgetsChanged();
  observers.tell(&Observer::allocated, Pool(0));
}

void Runtime::close(const std::shared_ptr<Budget>& budget) {
  budget->lifted = true;
  budgetsChanged();
  // The replays below still count in the budget's statistics.
  const auto remove = c10::make_scope_exit([&] {
    auto& open = limits.open;
    open.erase(std::remove(open.begin(), open.end(), budget), open.end());
    budgetsChanged();
  });
  if (!budget->is_block || limits.blockOpen()) {
    return;
  }
  const auto release = c10::make_scope_exit([&] {
    storages.transfer(Owner::Block, Owner::Nobody);
    storages.prune();
  });
  try {
    history.drop(Owner::Block);
  } catch (const c10::OutOfMemoryError&) {
    TORCH_WARN(
        "torch.dtr: the tensors that outlive the block do not fit in memory "
        "together. They stay managed, and each is recomputed when it is read.");
  }
}

void Runtime::beforeFork() {
  const FlagGuard unlimited(thread_state.unlimited);
  history.restoreAll(
      [](const Buffer& buffer) { return buffer.device().is_cpu(); },
      /*seal=*/false);
}

void Runtime::afterForkInChild() {
  limits.open.clear();
  budgetsChanged();
  streams.abandon();
}

void Runtime::beforeUnlock() {
  storages.releaseRetained();
  if (active() && limits.open.empty() && !storages.anyManaged()) {
    storages.reset();
    streams.finish();
    setActive(false);
    storages.releaseRetained();
  }
}

void Runtime::setActive(bool active) {
  intercept(active);
  for (AllocatorHooks* allocator : {allocators.host, allocators.cuda}) {
    if (allocator != nullptr) {
      allocator->setActive(active);
    }
  }
  active_ = active;
}

void Runtime::budgetsChanged() {
  limits.update();
  history.reset(/*bounded=*/!limits.checking());
  observers.tell(&Observer::budgetsChanged);
}

} // namespace torch::dtr
