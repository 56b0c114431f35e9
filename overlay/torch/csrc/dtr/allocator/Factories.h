#pragma once

#include <torch/csrc/dtr/runtime/Runtime.h>

namespace torch::dtr {

// Each is made once, and never destroyed.
AllocatorHooks* makeCpuAllocator(Runtime& runtime);
void emptyCpuCache();

#ifdef USE_CUDA
AllocatorHooks* makeCudaAllocator(Runtime& runtime);
// Leaves our allocator in place for good, so that it knows of a pool that is in
// use when a block begins.
void followMemPools();
#else
inline AllocatorHooks* makeCudaAllocator(Runtime&) {
  return nullptr;
}
inline void followMemPools() {}
#endif

} // namespace torch::dtr
