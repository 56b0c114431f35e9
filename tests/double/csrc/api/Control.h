#pragma once

#include "card/Range.h"

namespace cuda_double {

// The caching allocator hands out a block of this stream, or takes it back.
void noteBlockAllocated(Range block, void* stream, int device);
void noteBlockFreed(Range block, void* stream, int device);

} // namespace cuda_double
