#include <torch/csrc/dtr/storage/History.h>

#include <c10/util/ScopeExit.h>

namespace torch::dtr {
namespace {

// The bookkeeping of a history counts as a burden beyond this many calls.
constexpr size_t kLongHistory = 1 << 18;

} // namespace

void History::restore(const std::vector<Value*>& values) {
  try {
    graph_.restore(values);
  } catch (const NoProgress& error) {
    C10_THROW_ERROR(
        OutOfMemoryError,
        c10::str("torch.dtr: the budget is too small: ", error.what()) +
            ". Raise it, or use a smaller batch.");
  }
  on_restored();
}

void History::restoreAll(
    c10::function_ref<bool(const Buffer&)> filter,
    bool seal) {
  std::vector<Value*> values;
  for (Value* value : graph_.replayable()) {
    if (filter(static_cast<const Buffer&>(*value))) {
      // Lock all before refreshing any, which may change the history.
      ++value->locks;
      values.push_back(value);
    }
  }
  const auto unlock = c10::make_scope_exit([&] {
    for (Value* value : values) {
      graph_.unlock(*value);
    }
  });
  std::vector<Value*> live;
  for (Value* value : values) {
    value->refresh();
    if (value->live()) {
      live.push_back(value);
    }
  }
  restore(live);
  for (Value* value : live) {
    // Unless a signal handler has written to it meanwhile.
    if (seal && value->live()) {
      this->seal(*value);
    }
  }
}

void History::drop(std::optional<Owner> owner) {
  restoreAll(
      [&](const Buffer& buffer) {
        return !owner || buffer.traits.owner == *owner;
      },
      /*seal=*/true);
}

// Note [History is bounded]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// State that passes from step to step (a hidden state, a running average) would
// keep alive the calls of every step before, and with them a copy of every
// weight as it was. So once the history holds more memory than evicting all of
// its tensors would free, it is worth less than nothing, and we drop it.
void History::dropIfHeavy(const Buffer* to_copy) {
  size_t burden = graph_.orphanBytes();
  if (to_copy != nullptr && to_copy->producer == nullptr &&
      to_copy->uses != nullptr) {
    burden += to_copy->bytes;
  }
  if (graph_.callCount() > kLongHistory) {
    burden += graph_.callCount() * kBytesPerCall;
  }
  if (burden <= std::max(graph_.replayableBytes(), min_burden_) ||
      graph_.replayable().empty() || !bounded_) {
    return;
  }
  try {
    drop();
    min_burden_ = 0;
  } catch (const c10::OutOfMemoryError&) {
    min_burden_ = 2 * burden;
  }
}

// The last resort. What is resident now is needed now, so keeping it costs
// nothing yet.
bool History::freeOrphans(size_t wanted) {
  const size_t before = graph_.orphanBytes();
  const std::vector<Value*>& values = graph_.replayable();
  for (size_t slot = values.size(); slot-- > 0 && before >= wanted;) {
    if (slot < values.size() && values[slot]->resident()) {
      seal(*values[slot]);
    }
  }
  return graph_.orphanBytes() < before;
}

void History::seal(Value& value) {
  static_cast<Buffer&>(value).kept_because = "its history was dropped";
  graph_.seal(value);
}

} // namespace torch::dtr
