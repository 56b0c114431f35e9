#include <torch/csrc/dtr/Allocators.h>

#include <c10/cuda/CUDAFunctions.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>
#include <torch/csrc/dtr/cuda/Forwarding.h>

namespace torch::dtr {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

// The caching allocator rounds requests up, and does not split a large block
// if no more than kSmallSize would be left. It counts the whole block.
constexpr size_t kMinBlockSize = 512;
constexpr size_t kSmallSize = 1 << 20;

// Stands in front of the caching allocator while the runtime is active. Its own
// FreeMemoryCallback would not do: it is not told the size, and it runs only
// when the cache has no block, which may be far beyond the budget.
class CudaAllocator final : public ForwardingCudaAllocator {
 public:
  static CudaAllocator& instance() {
    static auto* allocator = new CudaAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    return withRoom(bytes, [&] {
      c10::DataPtr result = inner->allocate(bytes);
      if (!thread_state.in_kernel && Lock::heldByThisThread()) {
        runtime().storages.noteAllocation(
            result.get(), currentStream(result.device()));
      }
      return result;
    });
  }

  void* raw_alloc(size_t bytes) override {
    return withRoom(bytes, [&] { return inner->raw_alloc(bytes); });
  }

  void* raw_alloc_with_stream(size_t bytes, cudaStream_t stream) override {
    return withRoom(
        bytes, [&] { return inner->raw_alloc_with_stream(bytes, stream); });
  }

  // The caching allocator ignores a pointer whose deleter is not its own, as
  // that of a stand-in is. Autograd calls this for gradients that cross
  // streams.
  void recordStream(const c10::DataPtr& data, c10::cuda::CUDAStream stream)
      override {
    const Lock lock;
    if (const Buffer* buffer = Buffer::behind(data)) {
      // Makes `data`, which is the storage's field, the real pointer again.
      runtime().storages.handOut(buffer->storage(), Exposure::None);
    }
    inner->recordStream(data, stream);
  }

 private:
  template <class Allocate>
  std::invoke_result_t<Allocate> withRoom(
      size_t bytes,
      const Allocate& allocate) {
    // Storages remember their allocator, so we are called when idle too.
    if (bytes == 0 || !runtime().active()) {
      return allocate();
    }
    try {
      return evictAndAllocate(bytes, allocate);
    } catch (const c10::OutOfMemoryError&) {
      if (thread_state.hide_out_of_memory) {
        throw AllocationFailure{std::current_exception()};
      }
      throw;
    }
  }

  template <class Allocate>
  std::invoke_result_t<Allocate> evictAndAllocate(
      size_t bytes,
      const Allocate& allocate) {
    const Pool pool = poolOf({c10::kCUDA, c10::cuda::current_device()});
    const Lock lock;
    Budgets& budgets = runtime().budgets;
    budgets.makeRoom(
        pool,
        (bytes + kMinBlockSize - 1) / kMinBlockSize * kMinBlockSize,
        bytes > kSmallSize ? kSmallSize : 0);
    // Within the budget, the device may still be full or fragmented. A failed
    // attempt synchronizes, so evict twice as much each time.
    for (size_t to_evict = bytes;; to_evict *= 2) {
      try {
        auto result = allocate();
        budgets.noteUsage(pool);
        return result;
      } catch (const c10::OutOfMemoryError&) {
        if (!budgets.evictSome(pool, to_evict)) {
          throw;
        }
      }
    }
  }
};

} // namespace

void setCudaAllocatorActive(bool active) {
  CudaAllocator& ours = CudaAllocator::instance();
  caching::CUDAAllocator* current = caching::get();
  if (active && current != &ours) {
    ours.inner = current;
    caching::allocator = &ours;
  } else if (!active && current == &ours) {
    caching::allocator = ours.inner;
  }
}

int64_t cudaUsedBytes(c10::DeviceIndex device) {
  // The first entry is the sum over the small and the large pool.
  return caching::getDeviceStats(device).allocated_bytes[0].current;
}

} // namespace torch::dtr
