#pragma once

#include <cstddef>
#include <cstdint>

namespace cuda_double {

// The addresses from `begin` up to `end`.
struct Range {
  uintptr_t begin = 0;
  uintptr_t end = 0;

  static Range of(const void* address, size_t bytes) {
    const auto begin = reinterpret_cast<uintptr_t>(address);
    return {begin, begin + bytes};
  }
  void* address() const {
    return reinterpret_cast<void*>(begin);
  }
  size_t size() const {
    return end - begin;
  }
  bool overlaps(Range other) const {
    return begin < other.end && other.begin < end;
  }
};

} // namespace cuda_double
