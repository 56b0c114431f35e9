#include <torch/csrc/dtr/allocator/cuda/BlockMap.h>

#include <torch/csrc/dtr/allocator/cuda/Rounding.h>

#include <cmath>

namespace torch::dtr {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

// A search that has found something ends after this many first blocks.
constexpr size_t kMaxWindows = 512;

} // namespace

void BlockMap::follow(caching::CUDAAllocator& allocator) {
  if (following_) {
    return;
  }
  if (!std::exchange(attached_, true)) {
    allocator.attachAllocatorTraceTracker([this](const auto& entry) {
      if (following_ && entry.device_ == device_) {
        apply(entry);
      }
    });
  }
  // A block that is freed meanwhile stays in the map until its place is taken.
  const auto snapshot = allocator.snapshot();
  const std::lock_guard guard(mutex_);
  for (const auto& segment : snapshot.segments) {
    if (segment.device != device_) {
      continue;
    }
    char* address = reinterpret_cast<char*>(segment.address);
    segments_[address] = {
        address + segment.total_size,
        {segment.stream, !segment.is_large, segment.owner_private_pool_id}};
    for (const auto& block : segment.blocks) {
      if (block.active) {
        addBlock(address, block.size);
      }
      address += block.size;
    }
  }
  following_ = true;
}

void BlockMap::stop() {
  if (following_.exchange(false)) {
    const std::lock_guard guard(mutex_);
    segments_.clear();
    blocks_.clear();
    cursor_ = nullptr;
  }
}

void BlockMap::apply(const caching::TraceEntry& entry) {
  using Entry = caching::TraceEntry;
  char* begin = reinterpret_cast<char*>(entry.addr_);
  const std::lock_guard guard(mutex_);
  switch (entry.action_) {
    case Entry::ALLOC:
      return addBlock(begin, blockSize(entry.size_));
    case Entry::FREE_COMPLETED:
      blocks_.erase(begin);
      return;
    case Entry::SEGMENT_ALLOC:
      segments_[begin] = {begin + entry.size_, expected_};
      return;
    case Entry::SEGMENT_MAP:
      return mapPages(begin, begin + entry.size_);
    case Entry::SEGMENT_FREE:
    case Entry::SEGMENT_UNMAP:
      return removeRange(begin, begin + entry.size_);
    default:
      return;
  }
}

void BlockMap::addBlock(char* begin, size_t size) {
  auto first = blocks_.lower_bound(begin);
  if (first != blocks_.begin() && std::prev(first)->second.end > begin) {
    --first;
  }
  const auto next = blocks_.erase(first, blocks_.lower_bound(begin + size));
  blocks_.emplace_hint(next, begin, Block{begin + size});
}

// The pages of an expandable segment join their neighbours.
void BlockMap::mapPages(char* begin, char* end) {
  if (const auto next = segments_.find(end);
      next != segments_.end() && next->second.kind == expected_) {
    end = next->second.end;
    segments_.erase(next);
  }
  if (const auto previous = segmentAt(begin - 1);
      previous != segments_.end() && previous->second.kind == expected_) {
    begin = previous->first;
  }
  segments_[begin] = {end, expected_};
}

void BlockMap::removeRange(char* begin, char* end) {
  const auto segment = segmentAt(begin);
  if (segment == segments_.end()) {
    return;
  }
  if (end < segment->second.end) {
    segments_[end] = segment->second;
  }
  if (segment->first < begin) {
    segment->second.end = begin;
  } else {
    segments_.erase(segment);
  }
}

std::map<char*, BlockMap::Segment>::iterator BlockMap::segmentAt(
    char* address) {
  const auto next = segments_.upper_bound(address);
  return next != segments_.begin() && address < std::prev(next)->second.end
      ? std::prev(next)
      : segments_.end();
}

BlockMap::Window
BlockMap::cheapestWindow(const SegmentKind& kind, size_t size, Cost cost) {
  const std::lock_guard guard(mutex_);
  ++search_;
  const auto costOf = [&](auto block) {
    if (std::exchange(block->second.search, search_) != search_) {
      block->second.cost = cost(block->first);
    }
    return block->second.cost;
  };
  Window best{nullptr, nullptr, {}, INFINITY};
  size_t windows = 0;
  auto first = blocks_.lower_bound(cursor_);
  for (size_t left = blocks_.size();
       left > 0 && (windows < kMaxWindows || best.blocks.empty());
       --left, ++first) {
    first = first == blocks_.end() ? blocks_.begin() : first;
    cursor_ = first->first;
    const auto found = segmentAt(first->first);
    if (found == segments_.end() || !(found->second.kind == kind)) {
      continue;
    }
    const auto& [segment_begin, segment] = *found;
    char* begin = first == blocks_.begin()
        ? segment_begin
        : std::max(segment_begin, std::prev(first)->second.end);
    if (begin + size > segment.end ||
        !mayServe(segment.end - segment_begin, size)) {
      continue;
    }
    ++windows;
    double total = 0;
    auto next = first;
    do {
      total += costOf(next++);
    } while (total < best.cost && next != blocks_.end() &&
             next->first < begin + size);
    if (total < best.cost) {
      best = {begin, begin + size, {}, total};
      for (auto block = first; block != next; ++block) {
        best.blocks.push_back(block->first);
      }
    }
  }
  return best;
}

std::vector<BlockMap::Window> BlockMap::segments(
    const SegmentKind& kind,
    Cost cost) {
  const std::lock_guard guard(mutex_);
  std::vector<Window> result;
  for (const auto& [begin, segment] : segments_) {
    Window whole{begin, segment.end, {}, segment.kind == kind ? 0 : INFINITY};
    for (auto block = blocks_.lower_bound(begin); std::isfinite(whole.cost) &&
         block != blocks_.end() && block->first < segment.end;
         ++block) {
      whole.blocks.push_back(block->first);
      whole.cost += cost(block->first);
    }
    if (std::isfinite(whole.cost)) {
      result.push_back(std::move(whole));
    }
  }
  return result;
}

size_t BlockMap::largeBytesOutside(const SegmentKind& kind) {
  const std::lock_guard guard(mutex_);
  size_t bytes = 0;
  for (const auto& [begin, segment] : segments_) {
    bytes +=
        segment.kind == kind || segment.kind.small ? 0 : segment.end - begin;
  }
  return bytes;
}

} // namespace torch::dtr
