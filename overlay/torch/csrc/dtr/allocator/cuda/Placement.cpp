// Note [Reserved memory]
// ~~~~~~~~~~~~~~~~~~~~~~
// The card gives up whole segments, and an eviction frees only a block inside
// one. So a request that the cache cannot serve gets, in this order:
//
// 1. A new segment, if the limit and the card have room for it.
// 2. A window: the neighbouring blocks whose eviction costs least, and leaves a
//    free range that is large enough (as in Coop, Zhang et al., NeurIPS 2023).
//    Failing that, kept blocks such as gradients are moved out of the way too.
// 3. The room of segments that have been emptied so, through the driver.
// 4. A segment beyond the limit. A step whose tensors fit never fails for where
//    they lie, and later steps may use what this one had to reserve.
//
// Blocks of different segments never join, and the allocator makes a segment
// for each block. So at 3 we give back all the segments that we can, and
// reserve one slab in their place. A steady step then needs only 2, and no call
// of the driver. One block that has to stay holds a whole slab, so a slab is no
// larger than what the card has beyond the limit, from which 4 can make up for
// it.

#include <torch/csrc/dtr/allocator/cuda/Placement.h>

#include <torch/csrc/dtr/allocator/cuda/Rounding.h>

namespace torch::dtr {
namespace {

// How far segments may go beyond the limit. Small ones go further, so that a
// slab does not take the room that they come to need.
constexpr double kLargeTolerance = 0.025;
constexpr double kSmallTolerance = 0.045;
// What is left on a full card for kernels that are loaded late, the handles of
// cuBLAS and cuDNN, and NCCL: a share of it, up to a size.
constexpr double kMarginShare = 0.04;
constexpr int64_t kMaxMargin = 1 << 30;
// Other processes come and go, but asking the driver is slow.
constexpr double kCardSeconds = 1;

} // namespace

bool Placement::place(
    const Request& request,
    c10::function_ref<void()> allocate) {
  follow(runtime_.limits.least(pool_), request);
  map_.expect(request.kind);
  const int64_t segment = segmentSize(request.size);
  while (!allocateCached(allocate)) {
    if (room(request.kind) >= segment) {
      return false;
    }
    map_.follow(allocator_);
    Clearing clearing(allocator_, map_, runtime_, request.kind);
    if (!clearing.evictWindow(request.size) &&
        !clearing.clearWindow(request.size)) {
      release(request, clearing);
      if (allocateCached(allocate)) {
        return true;
      }
      if (room(request.kind) < segment) {
        overdraft_ = reserved() + segment;
      }
      return false;
    }
  }
  return true;
}

void Placement::pause() {
  if (!std::exchange(paused_, true)) {
    reserved_at_pause_ = reserved();
    map_.stop();
    card_age_.reset();
  }
}

// Starts afresh under another limit, or when the program has emptied the cache.
void Placement::follow(int64_t limit, const Request& request) {
  const bool emptied =
      std::exchange(paused_, false) && reserved() < reserved_at_pause_;
  // The limit is lifted at the end of each block.
  if (limit == kUnlimited || (limit == limit_ && !emptied)) {
    return;
  }
  limit_ = limit;
  overdraft_ = most_small_ = 0;
  if (request.may_empty_cache && reserved() > limit * (1 + kSmallTolerance)) {
    allocator_.emptyCache();
  }
}

int64_t Placement::reserved(Segments segments) const {
  return allocator_.getDeviceStats(device_).reserved_bytes[segments].current;
}

// The most that the allocator can reserve.
int64_t Placement::card() {
  if (!card_age_ || card_age_->seconds() > kCardSeconds) {
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    card_ = reserved() + free;
    card_total_ = total;
    card_age_.emplace();
  }
  return std::min<int64_t>(
      card_, allocator_.getMemoryFraction(device_) * card_total_);
}

// How much more may be reserved for segments of this kind.
int64_t Placement::room(const SegmentKind& kind) {
  const int64_t most = card();
  const int64_t margin = std::min<int64_t>(most * kMarginShare, kMaxMargin);
  const double allowed = std::min<double>(
      runtime_.limits.least(pool_) *
          (1 + (kind.small ? kSmallTolerance : kLargeTolerance)),
      most - (kind.small ? margin / 2 : margin));
  // Small segments keep a claim to what they have once had.
  const int64_t small = reserved(kSmall);
  most_small_ = std::max(most_small_, small);
  const int64_t claimed = kind.small ? 0 : most_small_ - small;
  return std::max<int64_t>(allowed, std::min(overdraft_, most)) - reserved() -
      claimed;
}

void Placement::release(const Request& request, Clearing& clearing) {
  if (!request.may_empty_cache) {
    return;
  }
  const int64_t segment = segmentSize(request.size);
  if (!splitsAnySegment()) {
    size_t to_evict = request.size;
    do {
      allocator_.emptyCache();
    } while (room(request.kind) < segment &&
             runtime_.evictor.evictSome(
                 pool_, std::exchange(to_evict, 2 * to_evict), Need::Spare));
    return;
  }
  const size_t outside = map_.largeBytesOutside(request.kind);
  clearing.evictSegments(segment - room(request.kind));
  do {
    allocator_.emptyCache();
  } while (room(request.kind) < segment && clearing.clearSegment());
  if (!request.kind.small) {
    reserveSlab(request, outside);
  }
}

// Takes all the room, but for what other streams and pools have just lost.
void Placement::reserveSlab(const Request& request, size_t outside_before) {
  card_age_.reset();
  const int64_t lost = outside_before - map_.largeBytesOutside(request.kind);
  // The slab counts as allocated for a moment.
  const int64_t limit = runtime_.limits.least(pool_);
  const int64_t unallocated = limit - runtime_.ledger.used(pool_) - kSmallBlock;
  int64_t size =
      std::min({room(request.kind) - lost, unallocated, card() - limit});
  size -= size % kSmallSegment;
  if (size < int64_t(std::max(request.size, kLeastExactSegment))) {
    return;
  }
  try {
    const c10::DataPtr slab = allocator_.allocate(size);
    runtime_.observers.tell(&Observer::allocated, pool_);
  } catch (const c10::OutOfMemoryError&) {
    // Another process was quicker. The request itself may still fit.
  }
}

} // namespace torch::dtr
