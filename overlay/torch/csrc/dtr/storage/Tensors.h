#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

namespace torch::dtr {

using StorageList = c10::SmallVector<c10::StorageImpl*, 3>;

// Whether it is just a storage on the CPU or CUDA, with sizes and strides.
bool isPlain(const at::Tensor& tensor);

// The storages with memory behind a tensor: one if it is plain, those of its
// indices and values if it is sparse.
StorageList storagesOf(const at::Tensor& tensor);
StorageList storagesOf(c10::ArrayRef<c10::IValue> values);

} // namespace torch::dtr
