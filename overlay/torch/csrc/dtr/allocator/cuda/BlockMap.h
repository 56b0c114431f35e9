#pragma once

#include <c10/cuda/CUDACachingAllocator.h>
#include <torch/csrc/dtr/storage/Allocators.h>

#include <atomic>
#include <map>
#include <mutex>

namespace torch::dtr {

// A request is served only from segments of its own kind.
struct SegmentKind {
  bool operator==(const SegmentKind& other) const {
    return stream == other.stream && small == other.small && pool == other.pool;
  }

  const void* stream;
  bool small;
  MemPoolId pool;
};

// Where the caching allocator's segments and blocks lie on one device, followed
// through its trace. It only advises: the allocator has the last word.
class BlockMap {
 public:
  // Of giving up the block at an address; infinite if it has to stay.
  using Cost = c10::function_ref<double(void*)>;

  explicit BlockMap(c10::DeviceIndex device) : device_(device) {}

  // Starts following, unless it does. The map must never be destroyed then.
  void follow(c10::cuda::CUDACachingAllocator::CUDAAllocator& allocator);
  void stop();
  // The kind of the segments that appear from now on.
  void expect(const SegmentKind& kind) {
    expected_ = kind;
  }

  struct Window {
    char* begin;
    char* end;
    // The blocks that reach into it, and the sum of their costs.
    std::vector<void*> blocks;
    double cost;
  };
  // The cheapest range of `size`. It has no blocks if there is none.
  Window cheapestWindow(const SegmentKind& kind, size_t size, Cost cost);
  // Those of a kind that have a finite cost.
  std::vector<Window> segments(const SegmentKind& kind, Cost cost);
  size_t largeBytesOutside(const SegmentKind& kind);

 private:
  struct Segment {
    char* end;
    SegmentKind kind;
  };
  struct Block {
    char* end;
    // Its cost, if `search` is the present one.
    uint64_t search = 0;
    double cost = 0;
  };

  void apply(const c10::cuda::CUDACachingAllocator::TraceEntry& entry);
  void addBlock(char* begin, size_t size);
  void mapPages(char* begin, char* end);
  void removeRange(char* begin, char* end);
  std::map<char*, Segment>::iterator segmentAt(char* address);

  const c10::DeviceIndex device_;
  bool attached_ = false;
  std::atomic<bool> following_{false};
  SegmentKind expected_{};
  // Any thread may free a block. No allocator is called while this is held.
  std::mutex mutex_;
  std::map<char*, Segment> segments_;
  std::map<char*, Block> blocks_;
  uint64_t search_ = 0;
  // Where the last search ended.
  char* cursor_ = nullptr;
};

} // namespace torch::dtr
