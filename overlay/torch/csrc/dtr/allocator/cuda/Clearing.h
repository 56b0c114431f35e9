#pragma once

#include <torch/csrc/dtr/allocator/cuda/BlockMap.h>
#include <torch/csrc/dtr/runtime/Runtime.h>

namespace torch::dtr {

// Calls `allocate`, but stops it if the cache has no block for it.
bool allocateCached(c10::function_ref<void()> allocate);

// Frees ranges in the segments of one kind, by evicting the blocks in them, or
// by moving those that are kept. Each method returns whether it freed any.
class Clearing {
 public:
  using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

  Clearing(
      Allocator& allocator,
      BlockMap& map,
      Runtime& runtime,
      const SegmentKind& kind)
      : allocator_(allocator), map_(map), runtime_(runtime), kind_(kind) {}

  // The cheapest range of this size that takes only evictions.
  bool evictWindow(size_t size);
  // The one that takes the fewest moves.
  bool clearWindow(size_t size);
  // All segments that take only evictions, if that frees at least `bytes`.
  bool evictSegments(int64_t bytes);
  bool clearSegment();

 private:
  double evictionCost(void* block) const;
  double bytesToMove(void* block) const;
  bool evict(const std::vector<void*>& blocks);
  bool clear(const BlockMap::Window& window);
  c10::DataPtr allocateOutside(const BlockMap::Window& window, Buffer& buffer);

  Allocator& allocator_;
  BlockMap& map_;
  Runtime& runtime_;
  const SegmentKind kind_;
  // We cannot tell the allocator where to put a block. What it puts into the
  // window is held, so that the next attempt lands elsewhere.
  std::vector<c10::DataPtr> plugs_;
};

} // namespace torch::dtr
