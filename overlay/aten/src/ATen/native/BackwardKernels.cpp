// The kernels that the fork's patches name in native_functions.yaml, except
// those that upstream has already.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/Tensor.h>
#include <c10/core/WrapDimMinimal.h>
#include <c10/util/irange.h>

#include <ATen/ops/cat.h>
#include <ATen/ops/cummaxmin_backward_native.h>
#include <ATen/ops/split_backward_native.h>
#include <ATen/ops/split_with_sizes_backward_native.h>

#include <vector>

namespace at::native {

Tensor cummaxmin_backward_dense(
    const Tensor& grad,
    const Tensor& input,
    const Tensor& indices,
    int64_t dim) {
  // The composite returns an empty input itself, which a backend's kernel may
  // not: autograd would give the input a new history.
  return input.numel() == 0 ? input.clone()
                            : cummaxmin_backward(grad, input, indices, dim);
}

Tensor split_with_sizes_backward_symint(
    TensorList grad_outputs,
    c10::SymIntArrayRef split_sizes,
    int64_t dim,
    c10::SymIntArrayRef input_sizes) {
  TORCH_CHECK(
      grad_outputs.size() == split_sizes.size(),
      "split_with_sizes_backward: expected a gradient for each of the ",
      split_sizes.size(),
      " pieces, but got ",
      grad_outputs.size());
  dim = c10::maybe_wrap_dim(
      dim, static_cast<int64_t>(input_sizes.size()), /*wrap_scalar=*/false);

  // No piece is zero-dimensional, so a gradient that is can only be a scalar
  // to fill its piece with.
  std::vector<Tensor> pieces = grad_outputs.vec();
  for (const auto i : c10::irange(pieces.size())) {
    if (pieces[i].dim() == 0) {
      auto sizes = input_sizes.vec();
      sizes[dim] = split_sizes[i];
      pieces[i] = pieces[i].expand_symint(sizes);
    }
  }
  return at::cat(pieces, dim);
}

Tensor split_backward_symint(
    TensorList grad_outputs,
    c10::SymInt split_size,
    int64_t dim,
    c10::SymIntArrayRef input_sizes) {
  TORCH_CHECK(
      !grad_outputs.empty(), "split_backward: expected at least one gradient");
  dim = c10::maybe_wrap_dim(
      dim, static_cast<int64_t>(input_sizes.size()), /*wrap_scalar=*/false);

  std::vector<c10::SymInt> split_sizes(grad_outputs.size(), split_size);
  const auto whole_pieces = static_cast<int64_t>(grad_outputs.size()) - 1;
  split_sizes.back() = input_sizes[dim] - split_size * whole_pieces;
  return split_with_sizes_backward_symint(
      grad_outputs, split_sizes, dim, input_sizes);
}

} // namespace at::native
