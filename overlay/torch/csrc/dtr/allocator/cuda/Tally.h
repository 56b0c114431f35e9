#pragma once

// Counts memory whose allocator does not: a pluggable one, or upstream's with
// PYTORCH_NO_CUDA_MEMORY_CACHING=1. Any thread may call these.

#include <c10/core/Allocator.h>

namespace torch::dtr {

// The same memory, counted until it is freed.
c10::DataPtr tallied(c10::DataPtr data, size_t bytes);
int64_t talliedBytes(c10::DeviceIndex device);

} // namespace torch::dtr
