#include "card/Memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

namespace cuda_double {
namespace {

uintptr_t roundUp(uintptr_t number, size_t unit) {
  return (number + unit - 1) / unit * unit;
}

void* mapPages(void* address, size_t bytes, int protection) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE |
      (address != nullptr ? MAP_FIXED : 0);
  void* pages = mmap(address, bytes, protection, flags, -1, 0);
  if (pages == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(), "the CUDA double");
  }
  return pages;
}

} // namespace

Range Memory::reserve(size_t bytes) {
  const size_t kept = roundUp(bytes, getpagesize());
  const Range whole = Range::of(
      mapPages(nullptr, kept + kGranularity, PROT_NONE), kept + kGranularity);
  const uintptr_t begin = roundUp(whole.begin, kGranularity);
  unreserve({whole.begin, begin});
  unreserve({begin + kept, whole.end});
  return {begin, begin + bytes};
}

void Memory::unreserve(Range range) {
  munmap(range.address(), range.size());
}

void Memory::zero(Range range) {
  const uintptr_t first = roundUp(range.begin, kGranularity);
  const uintptr_t last = range.end / kGranularity * kGranularity;
  if (first >= last) {
    std::memset(range.address(), 0, range.size());
    return;
  }
  std::memset(range.address(), 0, first - range.begin);
  madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
  std::memset(reinterpret_cast<void*>(last), 0, range.end - last);
}

void Memory::add(Region region) {
  regions_[region.range.begin] = region;
}

void Memory::remove(Range range) {
  regions_.erase(
      regions_.lower_bound(range.begin), regions_.lower_bound(range.end));
}

const Region* Memory::find(const void* address) const {
  const Range byte = Range::of(address, 1);
  auto it = regions_.upper_bound(byte.begin);
  return it != regions_.begin() && (--it)->second.range.overlaps(byte)
      ? &it->second
      : nullptr;
}

void Memory::map(Region region) {
  mapPages(region.range.address(), region.range.size(), PROT_READ | PROT_WRITE);
  add(region);
}

void Memory::unmap(Range range) {
  mapPages(range.address(), range.size(), PROT_NONE);
  remove(range);
}

} // namespace cuda_double
