#include <torch/csrc/dtr/Allocators.h>

#include <ATen/Parallel.h>
#include <c10/core/CPUAllocator.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>
#include <pthread.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/PageCache.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>

#include <mutex>

namespace torch::dtr {
namespace {

// From this size on, memory comes from the page cache.
constexpr size_t kLargeBytes = 32 << 10;

// Once installed it stays, because oneDNN frees through whichever allocator is
// current by then. When idle it only forwards.
class CpuAllocator final : public c10::Allocator {
 public:
  static CpuAllocator& instance() {
    static auto* allocator = new CpuAllocator();
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0 || !runtime().active()) {
      return base_->allocate(bytes);
    }
    const bool locked = acquireIfSafe(bytes);
    const auto unlock = c10::make_scope_exit([&] {
      if (locked) {
        Lock::release();
      }
    });
    const bool counted =
        thread_state.allocating_managed || runtime().budgets.blockOpen();
    if (locked && counted) {
      runtime().budgets.makeRoom(0, bytes, runtime().budgets.hostSlack());
    }
    c10::DataPtr result = counted ? take(bytes) : base_->allocate(bytes);
    if (locked && counted) {
      runtime().budgets.noteUsage(0);
    }
    if (locked && !thread_state.in_kernel) {
      runtime().storages.noteAllocation(result.get(), std::nullopt);
    }
    return result;
  }

  c10::DeleterFnPtr raw_deleter() const override {
    return &deallocate;
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  int64_t used() const {
    return used_.load(std::memory_order_relaxed);
  }

  // What is allocated now stops counting.
  void reset() {
    const std::lock_guard guard(mutex_);
    ++generation_;
    used_ = high_water_ = 0;
    pages_.trim(0);
  }

 private:
  struct Allocation {
    size_t bytes;
    uint64_t generation;
  };

  CpuAllocator() : base_(c10::GetCPUAllocator()) {
    TORCH_CHECK(
        base_->raw_deleter() != nullptr,
        "torch.dtr cannot work with this custom CPU allocator: it has no "
        "raw_deleter().");
    const auto unlock = [] { instance().mutex_.unlock(); };
    pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
    c10::SetCPUAllocator(this, /*priority=*/UINT8_MAX);
  }

  // A worker of a parallel region must not wait for the lock, which its master
  // holds, and nobody there may throw. Small allocations happen under other
  // locks too, such as a generator's. Those are counted, but evict nothing.
  static bool acquireIfSafe(size_t bytes) {
    if (at::in_parallel_region()) {
      return false;
    }
    if (bytes < kLargeBytes) {
      return Lock::tryAcquire();
    }
    Lock::acquire();
    return true;
  }

  c10::DataPtr take(size_t bytes) {
    void* address = bytes < kLargeBytes ? base_->raw_allocate(bytes) : nullptr;
    {
      const std::lock_guard guard(mutex_);
      const int64_t used = used_ + bytes;
      // Cached pages never take the process beyond its peak of real use.
      const int64_t spare = std::max<int64_t>(high_water_ - used, 0);
      if (address != nullptr) {
        pages_.trim(spare);
      } else {
        address = pages_.allocate(bytes, spare);
      }
      if (address != nullptr) {
        allocations_[address] = {bytes, generation_};
        used_ = used;
        high_water_ = used + spare;
      }
    }
    TORCH_CHECK_WITH(
        OutOfMemoryError,
        address != nullptr,
        "torch.dtr: the system refused to allocate ",
        bytes,
        " bytes.");
    if (bytes >= kLargeBytes) {
      c10::profiledCPUMemoryReporter().New(address, bytes);
    }
    return {address, address, &deallocate, c10::kCPU};
  }

  static void deallocate(void* address) {
    CpuAllocator& self = instance();
    if (!self.giveBack(address)) {
      self.base_->raw_deallocate(address);
    }
  }

  // Returns whether the memory was the page cache's.
  bool giveBack(void* address) {
    const std::lock_guard guard(mutex_);
    const auto it = allocations_.find(address);
    if (it == allocations_.end()) {
      return false;
    }
    const Allocation allocation = it->second;
    allocations_.erase(it);
    if (allocation.generation == generation_) {
      used_ -= allocation.bytes;
    }
    if (allocation.bytes < kLargeBytes) {
      return false;
    }
    c10::profiledCPUMemoryReporter().Delete(address);
    pages_.free(address, allocation.bytes);
    pages_.trim(high_water_ - used_);
    return true;
  }

  c10::Allocator* const base_;
  std::mutex mutex_;
  ska::flat_hash_map<void*, Allocation> allocations_;
  PageCache pages_;
  uint64_t generation_ = 0;
  std::atomic<int64_t> used_{0};
  int64_t high_water_ = 0;
};

} // namespace

void resetCpuAllocator() {
  CpuAllocator::instance().reset();
}

int64_t cpuUsedBytes() {
  return CpuAllocator::instance().used();
}

} // namespace torch::dtr
