#pragma once

#include "card/Range.h"

#include <map>

namespace cuda_double {

// The device of pinned memory.
constexpr int kHost = -1;
constexpr size_t kGranularity = 2 << 20;

struct Region {
  Range range;
  int device;
};

// Device memory is host memory, of which only the pages in use are committed.
class Memory {
 public:
  // Addresses that fault until they are mapped.
  static Range reserve(size_t bytes);
  static void unreserve(Range range);
  // Commits no page that it can avoid.
  static void zero(Range range);

  // Tells where memory lies. Pinned memory may be the program's own.
  void add(Region region);
  void remove(Range range);
  // Null for ordinary host memory.
  const Region* find(const void* address) const;

  void map(Region region);
  void unmap(Range range);

 private:
  std::map<uintptr_t, Region> regions_;
};

} // namespace cuda_double
