#include <torch/csrc/dtr/allocator/PageCache.h>

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace torch::dtr {
namespace {

size_t wholePages(size_t bytes) {
  static const size_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

} // namespace

void* PageCache::reuse(size_t bytes) {
  bytes = wholePages(bytes);
  const auto fit = by_size_.lower_bound({bytes, nullptr});
  if (fit == by_size_.end()) {
    return nullptr;
  }
  const auto [size, start] = *fit;
  erase(start, size);
  insert(start + bytes, size - bytes);
  return start;
}

void* PageCache::allocate(size_t bytes, size_t keep) {
  bytes = wholePages(bytes);
  if (void* start = reuse(bytes)) {
    trim(keep);
    return start;
  }
  if (void* start = growLargest(bytes, keep)) {
    return start;
  }
  trim(keep);
  // One call maps all pages far sooner than a fault for each would.
  void* start = mmap(
      nullptr,
      bytes,
      PROT_READ | PROT_WRITE,
      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
      /*fd=*/-1,
      /*offset=*/0);
  return start == MAP_FAILED ? nullptr : start;
}

// Moving pages costs next to nothing, and spares taking as many new ones.
void* PageCache::growLargest(size_t bytes, size_t keep) {
  if (cached_ <= keep) {
    return nullptr;
  }
  const auto [size, start] = *by_size_.rbegin();
  // Fails, with nothing done, if the range spans several mappings.
  void* grown = mremap(start, size, bytes, MREMAP_MAYMOVE);
  if (grown == MAP_FAILED) {
    return nullptr;
  }
  erase(start, size);
  trim(keep);
#ifdef MADV_POPULATE_WRITE
  madvise(static_cast<char*>(grown) + size, bytes - size, MADV_POPULATE_WRITE);
#endif
  return grown;
}

void PageCache::free(void* address, size_t bytes) {
  char* start = static_cast<char*>(address);
  size_t size = wholePages(bytes);
  if (auto next = by_address_.find(start + size); next != by_address_.end()) {
    size += next->second;
    erase(next->first, next->second);
  }
  if (auto after = by_address_.lower_bound(start);
      after != by_address_.begin()) {
    const auto [previous, previous_size] = *std::prev(after);
    if (previous + previous_size == start) {
      erase(previous, previous_size);
      start = previous;
      size += previous_size;
    }
  }
  insert(start, size);
}

void PageCache::trim(size_t keep) {
  while (cached_ > keep) {
    // The smallest ranges are the least likely to fit a request.
    const auto [size, start] = *by_size_.begin();
    const size_t cut = std::min(size, wholePages(cached_ - keep));
    erase(start, size);
    insert(start, size - cut);
    munmap(start + size - cut, cut);
  }
}

void PageCache::insert(char* start, size_t size) {
  if (size > 0) {
    by_address_.emplace(start, size);
    by_size_.emplace(size, start);
    cached_ += size;
  }
}

void PageCache::erase(char* start, size_t size) {
  by_address_.erase(start);
  by_size_.erase({size, start});
  cached_ -= size;
}

} // namespace torch::dtr
