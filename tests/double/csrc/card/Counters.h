#pragma once

#include <cstdint>

namespace cuda_double {

// What one device has been asked to do. Python's `double.Counters` has the same
// fields in the same order.
struct Counters {
  uint64_t mallocs = 0;
  uint64_t frees = 0;
  uint64_t failed_mallocs = 0;
  uint64_t synchronizations = 0;
  uint64_t waits = 0;
  uint64_t launches = 0;
  uint64_t unchecked_launches = 0;
  uint64_t made_up_reads = 0;
  uint64_t used_bytes = 0;
  uint64_t peak_bytes = 0;
};

} // namespace cuda_double
