#pragma once

// The sizes of results and workspaces are known only when they are allocated,
// so that is where we evict: before the memory is taken.

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include <cstdint>
#include <utility>

namespace torch::dtr {

// Installs ours on first use, and starts counting from zero.
void setCpuAllocatorActive(bool active);
void emptyCpuCache();
// What has been allocated for managed work since the runtime became active.
int64_t cpuUsedBytes();

// Names a torch.cuda.MemPool. The default pool is all zeros.
using MemPoolId = std::pair<unsigned long long, unsigned long long>;

#ifdef USE_CUDA
void setCudaAllocatorActive(bool active);
// All that is allocated on the device, as in torch.cuda.memory_allocated().
int64_t cudaUsedBytes(c10::DeviceIndex device);

// Leaves our allocator in place for good, so that it knows of a pool that is in
// use when a block begins.
void followMemPools();
// The pool that this thread allocates from.
MemPoolId currentMemPool(c10::Device device);
// Calls `work` with this thread allocating from the pool, if it still exists.
void inMemPool(
    c10::Device device,
    MemPoolId pool,
    c10::function_ref<void()> work);
#else
inline void followMemPools() {}
inline MemPoolId currentMemPool(c10::Device) {
  return {};
}
inline void inMemPool(c10::Device, MemPoolId, c10::function_ref<void()> work) {
  work();
}
#endif

} // namespace torch::dtr
