#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/dtr/Storages.h>

namespace torch::dtr {

// Wraps the methods of Tensor that reach memory without calling an operator.
void guardRawAccess();

// The storages behind a tensor, under any wrappers of torch.func. Needs the
// GIL.
c10::SmallVector<c10::StorageImpl*, 3> unwrappedStorages(at::Tensor tensor);

} // namespace torch::dtr
