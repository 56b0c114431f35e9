#pragma once

// The sizes of results and workspaces are known only when they are allocated,
// so that is where we evict: before the memory is taken.

#include <c10/core/Device.h>

#include <cstdint>

namespace torch::dtr {

// Installs ours on first use, and starts counting from zero.
void setCpuAllocatorActive(bool active);
void emptyCpuCache();
// What has been allocated for managed work since the runtime became active.
int64_t cpuUsedBytes();

#ifdef USE_CUDA
void setCudaAllocatorActive(bool active);
// All that is allocated on the device, as in torch.cuda.memory_allocated().
int64_t cudaUsedBytes(c10::DeviceIndex device);
#endif

} // namespace torch::dtr
