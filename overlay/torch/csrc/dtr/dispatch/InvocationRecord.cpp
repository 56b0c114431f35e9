#include <torch/csrc/dtr/dispatch/Invocation.h>

#include <c10/util/ScopeExit.h>

namespace torch::dtr {
namespace {

// Shared memory up to this size is copied whatever is computed from it.
constexpr size_t kAlwaysCopied = 4096;

// For the report of a shortage.
void noteIfParameter(const at::Tensor& tensor, Buffer& buffer) {
  if (buffer.producer == nullptr && isParameter(tensor)) {
    const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
    buffer.traits.purpose = Purpose::Weight;
    buffer.awaits_gradient = !base.unsafeGetTensorImpl()->grad().defined();
  }
}

} // namespace

void Invocation::record() {
  if (outputs_.empty()) {
    return;
  }
  size_t output_bytes = 0;
  for (const Output& output : outputs_) {
    output_bytes += output.buffer->bytes;
  }
  if (why_kept_ == nullptr && !canSaveInputs(output_bytes)) {
    keep(kReadsShared);
  }
  if (why_kept_ == nullptr) {
    try {
      recordRecipe();
      return doubted_ ? tryRecipe() : void();
    } catch (const c10::OutOfMemoryError&) {
      // No room for a copy of shared memory. The call itself has succeeded.
      keep(kReadsShared);
    }
  }
  for (const Output& output : outputs_) {
    output.buffer->kept_because = why_kept_;
  }
  reported_reason_ = why_kept_;
}

bool Invocation::needsInput(const Operand& operand) const {
  return operand.role == Role::Update ||
      (operand.role == Role::Read && operand.storage->nbytes() > 0);
}

// Whether it can change without our knowing. A parameter's pointer is taken
// all the time, to save it or to compare it, and is not held against it.
bool Invocation::isVolatile(const Operand& operand) const {
  const Exposure exposure = storages_.exposureOf(operand.storage);
  return exposure == Exposure::Shared ||
      (exposure == Exposure::Pointer && !isParameter(*operand.tensor)) ||
      (storages_.find(operand.storage) == nullptr &&
       !Buffer::canWatch(*operand.storage));
}

// Volatile inputs must be copied, which pays only if the results are larger.
bool Invocation::canSaveInputs(size_t output_bytes) const {
  size_t to_copy = 0;
  for (const Operand& operand : operands_) {
    if (!needsInput(operand)) {
      continue;
    }
    if (const Buffer* buffer = operand.buffer) {
      // It shares a storage with a running statistic, and is gone.
      if (!buffer->resident() && buffer->producer == nullptr) {
        return false;
      }
    } else if (isVolatile(operand)) {
      to_copy += operand.storage->nbytes();
    }
  }
  return to_copy <= std::max(output_bytes, kAlwaysCopied);
}

Value& Invocation::saveInput(const Operand& operand) {
  if (operand.buffer != nullptr) {
    return *operand.buffer;
  }
  const c10::Storage& storage = operand.tensor->storage();
  if (isVolatile(operand)) {
    c10::DataPtr copy;
    runtime_.streams.runExtra(currentStream(storage.device()), [&] {
      copy = copyBytes(storage.data(), storage.device(), storage.nbytes());
    });
    return runtime_.graph.add(
        std::make_unique<Buffer>(std::move(copy), storage.nbytes()));
  }
  Buffer* watched = storages_.find(operand.storage);
  return watched != nullptr
      ? *watched
      : storages_.watch(
            storage, {storages_.ownerOf(operand.storage), Pin::Address});
}

void Invocation::recordRecipe() {
  keepRowVectors();
  std::vector<Value*> inputs;
  // A copy belongs to no storage, and lives for as long as it has uses.
  const auto release_copies = c10::make_scope_exit([&] {
    for (Value* input : inputs) {
      if (input->live() && static_cast<Buffer*>(input)->storage() == nullptr) {
        runtime_.graph.release(*input);
      }
    }
  });
  std::vector<Recipe::Argument> arguments;
  arguments.reserve(operands_.size());
  inputs.reserve(operands_.size());
  auto write = writes_.begin();
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    const bool written = write != writes_.end() && write->operand == i;
    arguments.push_back(
        {written ? *(write++)->geometry : Geometry(*operand.tensor),
         operand.position,
         operand.role});
    for (size_t j = 0; j < std::min(i, kMaxCompared); ++j) {
      if (operands_[j].tensor->is_same(*operand.tensor)) {
        arguments.back().same_as = j;
      }
    }
    if (needsInput(operand)) {
      arguments.back().input = inputs.size();
      inputs.push_back(&saveInput(operand));
      if (isDifferentiated(op_.opaque)) {
        noteIfParameter(*operand.tensor, static_cast<Buffer&>(*inputs.back()));
      }
    }
  }

  auto recipe = std::make_unique<Recipe>(
      runtime_.replays,
      op_,
      keys_,
      values_,
      std::move(arguments),
      device_,
      settings_ != nullptr ? settings_ : captureSettings());
  recipe->signature = signature();
  recipe->cost =
      timed_ ? runtime_.evictor.planner.learn(recipe->signature, cost_) : cost_;
  recipe->timed = timed_;
  runtime_.fingerprints.earn(recipe->cost);
  recipe->backward = phase_ != Phase::Forward;
  recipe->random_state = std::move(random_state_);
  recipe->function_modes = std::move(function_modes_);
  recipe->workspaces = std::move(workspaces_);
  std::vector<Value*> outputs;
  for (const Output& output : outputs_) {
    outputs.push_back(output.buffer);
    recipe->sources.push_back(output.source);
    // Even if it dies without an eviction, its replay is checked.
    if (doubted_) {
      runtime_.fingerprints.takeWhole(*output.buffer);
    }
  }
  recorded_ =
      &runtime_.graph.record(std::move(recipe), inputs, std::move(outputs));
}

uint32_t Invocation::signature() const {
  uint64_t hash = op_.name_hash + timed_;
  const auto mix = [&](uint64_t number) {
    hash = (hash ^ number) * 0x9e3779b97f4a7c15 + 1;
  };
  for (const Operand& operand : operands_) {
    if (operand.tensor != nullptr) {
      mix(operand.tensor->itemsize() * 2 + operand.tensor->is_contiguous());
      for (const int64_t size : operand.tensor->sizes()) {
        mix(size);
      }
    }
  }
  for (const Buffer* buffer : made_) {
    mix(buffer->bytes);
  }
  return hash >> 32;
}

// Tells the policy how far the program has come, and the planner by what call.
void Invocation::advance() {
  // The lock guards it, and it spares each call an allocation.
  static auto& inputs = *new std::vector<Value*>();
  inputs.clear();
  for (const Operand& operand : operands_) {
    Buffer* buffer = operand.buffer;
    if (buffer == nullptr) {
      continue;
    }
    if (operand.role == Role::Overwrite) {
      runtime_.evictor.planner.overwritten(*buffer);
    } else if (buffer->producer != nullptr || buffer->number != kNoSlot) {
      inputs.push_back(buffer);
    }
  }
  runtime_.evictor.policy.called(poolOf(device_), inputs, cost_);
  if (inputs.empty() && recorded_ == nullptr) {
    return;
  }
  Tape::Event event;
  event.pass = phase_ != Phase::Forward ? Pass::Backward
      : runningAutogradNode()           ? Pass::Recorded
                                        : Pass::Forward;
  runtime_.graph.advance(inputs, event.pass);
  if (runtime_.evictor.planner.recording()) {
    event.signature = recorded_ != nullptr ? recorded_->signature : signature();
    event.cost = recorded_ != nullptr ? recorded_->cost : cost_;
    runtime_.evictor.planner.called(event, inputs, recorded_);
  }
}

void Invocation::report() const {
  const auto arguments = [&] {
    std::vector<CallEvent::Argument> all;
    for (const auto& [tensor, storage, position, role, buffer, by_rows] :
         operands_) {
      if (role != Role::Shape) {
        // Running statistics change no result, so they count as constants.
        all.push_back(
            {storage,
             /*read=*/role != Role::Overwrite,
             /*written=*/isWrite(role) && role != Role::Scratch});
      }
    }
    return all;
  };
  runtime_.observers.tell(
      &Observer::called,
      CallEvent{
          op_.name,
          caller_,
          /*managed=*/owner_ != Owner::Nobody,
          /*costed=*/thread_state.enclosure == nullptr,
          cost_,
          reported_reason_,
          made_,
          arguments,
          [&] { return storagesOf(results()); }});
}

} // namespace torch::dtr
