// The cost of a call without a clock. On CUDA a host timer sees only the
// launch, and waiting for the kernel would stall the queue; and two runs can
// evict alike only if their costs do not depend on timing. Costs are only ever
// compared with each other, so the ratios below matter, and not the figures.

#include <torch/csrc/dtr/operators/Operator.h>

#include <ATen/core/Tensor.h>

namespace torch::dtr {
namespace {

struct Machine {
  double seconds_per_call;
  double bytes_per_second;
  double flops_per_second;
  // How much faster arithmetic is on floats of two bytes or one.
  double half_speedup;
};

constexpr Machine kCpu{2e-6, 2e10, 1e11, 1};
constexpr Machine kCuda{5e-6, 1.5e12, 4e13, 6};
// Drawing a random number on the CPU takes as long as moving this many bytes.
constexpr double kBytesPerDraw = 100;

using Tensors = c10::SmallVector<const at::Tensor*, 8>;

Tensors tensorsOf(c10::ArrayRef<c10::IValue> values) {
  Tensors tensors;
  for (const c10::IValue& value : values) {
    forEachTensor(value, [&](const at::Tensor& tensor) {
      if (tensor.defined()) {
        tensors.push_back(&tensor);
      }
    });
  }
  return tensors;
}

double bytesOf(const Tensors& tensors) {
  double bytes = 0;
  for (const at::Tensor* tensor : tensors) {
    bytes += static_cast<double>(tensor->numel()) * tensor->itemsize();
  }
  return bytes;
}

} // namespace

double Operator::modelCost(
    c10::ArrayRef<c10::IValue> arguments,
    c10::ArrayRef<c10::IValue> results,
    c10::Device device) const {
  const Tensors in = tensorsOf(arguments);
  const Tensors out = tensorsOf(results);
  const Machine& machine = device.is_cuda() ? kCuda : kCpu;
  if (launch) {
    return machine.seconds_per_call + bytesOf(in) / machine.bytes_per_second;
  }
  if (in.empty() || out.empty()) {
    return machine.seconds_per_call;
  }
  const auto argument = [&](const char* name) -> const at::Tensor* {
    const auto index = handle->schema().argumentIndexWithName(name);
    return index && arguments[*index].isTensor() ? &arguments[*index].toTensor()
                                                 : nullptr;
  };

  // Multiply-adds for each element of the first result.
  double depth = 0;
  if (arithmetic_ == Arithmetic::Product) {
    const at::Tensor* right = argument("mat2");
    right = right != nullptr ? right : argument("batch2");
    depth = right->size(-2);
    // Groups that share out the inner dimension each get a result of their own.
    if (right->dim() == 2 && in[0]->dim() == 2 && out[0]->dim() == 3) {
      depth /= std::max<int64_t>(out[0]->size(0), 1);
    }
  } else if (arithmetic_ == Arithmetic::Convolution) {
    if (const at::Tensor* weight = argument("weight")) {
      depth = weight->numel() / std::max<int64_t>(weight->size(0), 1);
    }
  } else if (arithmetic_ == Arithmetic::Attention) {
    if (const at::Tensor* key = argument("key")) {
      depth = 2.0 * key->size(-2);
    }
  } else if (arithmetic_ == Arithmetic::Rnn) {
    depth = 4.0 * (in[0]->size(-1) + out[0]->size(-1));
  }
  const double elements = out[0]->numel();
  const double flops = 2 * depth * elements;
  const size_t width = std::min(in[0]->itemsize(), out[0]->itemsize());
  const double speedup = width <= 2 ? machine.half_speedup : 1;
  const double draws = random && device.is_cpu() && depth == 0 ? elements : 0;
  const double bytes = bytesOf(in) + bytesOf(out) + draws * kBytesPerDraw;
  return machine.seconds_per_call + bytes / machine.bytes_per_second +
      flops / (machine.flops_per_second * speedup);
}

} // namespace torch::dtr
