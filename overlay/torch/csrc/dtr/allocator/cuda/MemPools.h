#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/dtr/storage/Allocators.h>

namespace torch::dtr {

// Which torch.cuda.MemPool the allocator serves a thread from. It cannot be
// asked, so we note what it is told. Every method needs the runtime's lock.
class MemPools {
 public:
  using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;
  using Filter = std::function<bool(cudaStream_t)>;

  void begin(
      Allocator& allocator,
      c10::DeviceIndex device,
      MemPoolId pool,
      Filter filter);
  void end(Allocator& allocator, c10::DeviceIndex device, MemPoolId pool);

  bool anyBegun() const {
    return !routes_.empty();
  }
  MemPoolId current(c10::DeviceIndex device) const;
  // See AllocatorHooks::inMemPool().
  void force(
      Allocator& allocator,
      c10::DeviceIndex device,
      MemPoolId pool,
      c10::function_ref<void()> work);

 private:
  struct Route {
    c10::DeviceIndex device;
    MemPoolId pool;
    Filter filter;
  };

  std::vector<Route>::iterator find(c10::DeviceIndex device, MemPoolId pool);

  std::vector<Route> routes_;
};

} // namespace torch::dtr
