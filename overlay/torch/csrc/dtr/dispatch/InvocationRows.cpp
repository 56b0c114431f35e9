// The first run of a call that does not fit. See Note [Blocks of rows].

#include <torch/csrc/dtr/dispatch/Invocation.h>

namespace torch::dtr {

void Invocation::planRows() {
  if (!op_.row_wise || why_kept_ != nullptr || thread_state.unmanaged) {
    return;
  }
  const auto large = [](const Operand& operand) {
    return operand.storage->nbytes() >= RowPass::kLeastBytes;
  };
  const Rows rows = std::any_of(operands_.begin(), operands_.end(), large)
      ? op_.rowsOf(values_)
      : Rows();
  if (!rows) {
    return;
  }
  std::vector<Buffer*> matrices;
  for (const Operand& operand : operands_) {
    Buffer* buffer = storages_.find(operand.storage);
    if ((operand.storage->device() != device_ && operand.tensor->dim() > 0) ||
        (op_.copies && operand.storage == operands_[0].storage &&
         operand.role == Role::Read)) {
      return;
    }
    if (operand.role == Role::Read && operand.tensor->dim() > 1 &&
        buffer != nullptr && buffer->producer != nullptr) {
      matrices.push_back(buffer);
    }
  }
  const size_t bytes = firstMatrix().nbytes();
  if (RowPass::isNeeded(runtime_, matrices, op_.copies ? 0 : bytes)) {
    row_pass_ = std::make_unique<RowPass>(runtime_, rows, bytes);
    row_pass_->prepare(matrices, /*has_memory=*/op_.copies);
    // The blocks would be made from what they replace.
    if (op_.copies && row_pass_->reads(storages_.find(operands_[0].storage))) {
      return row_pass_.reset();
    }
    for (Operand& operand : operands_) {
      operand.by_rows = operand.role == Role::Read &&
          operand.tensor->dim() > 1 &&
          std::count(matrices.begin(),
                     matrices.end(),
                     storages_.find(operand.storage));
    }
  }
}

const at::Tensor& Invocation::firstMatrix() const {
  return *std::find_if(operands_.begin(), operands_.end(), [](auto& operand) {
            return operand.tensor->dim() > 1;
          })->tensor;
}

// The gradient of each row's loss is small. Its replay would need all of the
// logits, just when this call is made by blocks for want of room.
void Invocation::keepRowVectors() {
  if (!op_.row_wise || outputs_[0].buffer->bytes < RowPass::kLeastBytes) {
    return;
  }
  for (const Operand& operand : operands_) {
    if (operand.position < op_.row_arguments && operand.role == Role::Read &&
        operand.buffer != nullptr && !operand.buffer->kept()) {
      storages_.keep(*operand.buffer, kSmall, Pin::None);
    }
  }
}

void Invocation::runByRows() {
  std::vector<Recipe::Argument> arguments;
  for (const Operand& operand : operands_) {
    arguments.push_back(
        {Geometry(*operand.tensor), operand.position, operand.role});
  }
  Recipe call(
      runtime_.replays,
      op_,
      keys_,
      values_,
      std::move(arguments),
      device_,
      captureSettings());
  call.timed = timed_;

  const at::Tensor& first = firstMatrix();
  at::Tensor result = first;
  if (!op_.copies) {
    result = tensorOver(
        c10::Storage(
            c10::Storage::use_byte_size_t(),
            first.nbytes(),
            row_pass_->takeMemory(device_),
            allocatorFor(device_),
            /*resizable=*/true),
        first.scalar_type());
    result.unsafeGetTensorImpl()->set_sizes_contiguous(first.sizes());
  }
  const auto source = [&](size_t i) -> RowPass::Source {
    const Operand& operand = operands_[i];
    return {
        operand.by_rows ? operand.buffer : nullptr, addressOf(operand.storage)};
  };
  cost_ = row_pass_->run(
      call, source, addressOf(result.storage().unsafeGetStorageImpl()));
  torch::jit::drop(stack_, op_.argument_count);
  stack_.emplace_back(std::move(result));
}

} // namespace torch::dtr
