#include <torch/csrc/dtr/Runtime.h>

#include <c10/util/Logging.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/dtr/Allocators.h>
#include <torch/csrc/dtr/Interception.h>
#include <torch/csrc/dtr/ThreadState.h>

namespace torch::dtr {
namespace {

// The bookkeeping of a history counts as a burden beyond this many calls.
constexpr size_t kLongHistory = 1 << 18;

void setActive(bool active) {
  setIntercepting(active);
  setCpuAllocatorActive(active);
#ifdef USE_CUDA
  setCudaAllocatorActive(active);
#endif
}

} // namespace

void Runtime::activate() {
  C10_LOG_API_USAGE_ONCE("torch.dtr");
  if (active()) {
    interceptNewOperators();
    return;
  }
  setActive(true);
  active_ = true;
}

void Runtime::open(std::shared_ptr<Budget> budget) {
  activate();
  budgets.open(std::move(budget));
}

void Runtime::close(const std::shared_ptr<Budget>& budget) {
  budgets.lift(*budget);
  // The replays below still count in the budget's statistics.
  const auto remove = c10::make_scope_exit([&] { budgets.remove(budget); });
  if (!budget->is_block || budgets.blockOpen()) {
    return;
  }
  const auto release = c10::make_scope_exit([&] {
    storages.transfer(Owner::Block, Owner::Nobody);
    storages.prune();
  });
  try {
    dropHistory(Owner::Block);
  } catch (const c10::OutOfMemoryError&) {
    TORCH_WARN(
        "torch.dtr: the tensors that outlive the block do not fit in memory "
        "together. They stay managed, and each is recomputed when it is read.");
  }
}

void Runtime::restore(const std::vector<Value*>& values) {
  try {
    graph.restore(values);
  } catch (const NoProgress& error) {
    TORCH_CHECK_WITH(
        OutOfMemoryError,
        false,
        "torch.dtr: the budget is too small: ",
        error.what(),
        ". Raise it, or use a smaller batch.");
  }
  budgets.warnIfThrashing();
}

template <class Filter, class Action>
void Runtime::withRestored(const Filter& filter, const Action& action) {
  std::vector<Value*> values;
  for (Value* value : graph.replayable()) {
    if (filter(static_cast<const Buffer&>(*value))) {
      values.push_back(value);
    }
  }
  // Lock all before refreshing any, which may change the history.
  for (Value* value : values) {
    ++value->locks;
  }
  const auto unlock = c10::make_scope_exit([&] {
    for (Value* value : values) {
      graph.unlock(*value);
    }
  });
  std::vector<Value*> live;
  for (Value* value : values) {
    value->refresh();
    if (value->live) {
      live.push_back(value);
    }
  }
  restore(live);
  for (Value* value : live) {
    // Unless a signal handler has written to it meanwhile.
    if (value->live) {
      action(static_cast<Buffer&>(*value));
    }
  }
}

void Runtime::dropHistory(std::optional<Owner> owner) {
  withRestored(
      [&](const Buffer& buffer) {
        return !owner || buffer.traits.owner == *owner;
      },
      [&](Buffer& buffer) {
        buffer.kept_because = "its history was dropped";
        graph.seal(buffer);
      });
}

// Note [History is bounded]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// State that passes from step to step (a hidden state, a running average) would
// keep alive the calls of every step before, and with them a copy of every
// weight as it was. So once the history holds more memory than evicting all of
// its tensors would free, it is worth less than nothing, and we drop it.
void Runtime::dropHistoryIfHeavy(const Buffer* to_copy) {
  size_t burden = graph.orphanBytes();
  if (to_copy != nullptr && to_copy->producer == nullptr &&
      to_copy->uses != nullptr) {
    burden += to_copy->bytes;
  }
  if (graph.callCount() > kLongHistory) {
    burden += graph.callCount() * kBytesPerCall;
  }
  if (burden <= std::max(graph.replayableBytes(), min_burden_) ||
      graph.replayable().empty() || budgets.checking()) {
    return;
  }
  try {
    dropHistory();
    min_burden_ = 0;
  } catch (const c10::OutOfMemoryError&) {
    min_burden_ = 2 * burden;
  }
}

void Runtime::beforeFork() {
  const FlagGuard unlimited(budgets.suspended);
  withRestored(
      [](const Buffer& buffer) { return buffer.device().is_cpu(); },
      [](Buffer&) {});
}

void Runtime::afterForkInChild() {
  budgets.clear();
  streams.abandon();
}

bool Runtime::retainUntilUnlock(
    const c10::weak_intrusive_ptr<c10::StorageImpl>& storage) {
  auto strong = storage.lock();
  if (!strong) {
    return false;
  }
  retained_.push_back(std::move(strong));
  return true;
}

void Runtime::beforeUnlock() {
  const auto releaseRetained = [&] {
    while (!retained_.empty()) {
      // Its death may add to the list.
      const auto last = std::move(retained_.back());
      retained_.pop_back();
    }
  };
  releaseRetained();
  if (active() && budgets.empty() && !storages.anyManaged()) {
    active_ = false;
    min_burden_ = 0;
    storages.prune();
    storages.expirePointers();
    storages.clearRecent();
    streams.finish();
    setActive(false);
    releaseRetained();
  }
}

} // namespace torch::dtr
