#pragma once

#include <torch/csrc/dtr/allocator/cuda/Clearing.h>
#include <torch/csrc/dtr/support/Stopwatch.h>

namespace torch::dtr {

// Keeps what upstream's caching allocator reserves on one device near the
// limit. See Note [Reserved memory]. Every method needs the runtime's lock.
class Placement {
 public:
  using Allocator = c10::cuda::CUDACachingAllocator::CUDAAllocator;

  Placement(Allocator& allocator, c10::DeviceIndex device, Runtime& runtime)
      : allocator_(allocator),
        device_(device),
        pool_(poolOf({c10::kCUDA, device})),
        runtime_(runtime),
        map_(device) {}

  struct Request {
    // As the allocator rounds it.
    size_t size;
    SegmentKind kind;
    // Upstream cannot empty its cache while it allocates to a MemPool.
    bool may_empty_cache;
  };

  // Calls `allocate`, if the cache has a block for it or can be made to have
  // one. Otherwise returns false, having made what room it can for a segment.
  bool place(const Request& request, c10::function_ref<void()> allocate);
  // The runtime goes idle.
  void pause();

 private:
  void follow(int64_t limit, const Request& request);
  // As upstream's statistics are indexed.
  enum Segments { kAll, kSmall };
  int64_t reserved(Segments segments = kAll) const;
  int64_t card();
  int64_t room(const SegmentKind& kind);
  void release(const Request& request, Clearing& clearing);
  void reserveSlab(const Request& request, size_t outside_before);

  Allocator& allocator_;
  const c10::DeviceIndex device_;
  const Pool pool_;
  Runtime& runtime_;
  BlockMap map_;

  // What has been learnt holds for this limit, and this cache.
  int64_t limit_ = 0;
  int64_t reserved_at_pause_ = 0;
  bool paused_ = true;
  // What had to be reserved, if that is more than the limit.
  int64_t overdraft_ = 0;
  int64_t most_small_ = 0;

  // The most that the card lets the allocator reserve, as of `card_age_`.
  int64_t card_ = 0;
  int64_t card_total_ = 0;
  std::optional<Stopwatch> card_age_;
};

} // namespace torch::dtr
