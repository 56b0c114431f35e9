#pragma once

// What upstream's caching allocator makes of a request, under the settings of
// PYTORCH_CUDA_ALLOC_CONF.

#include <cstddef>

namespace torch::dtr {

// Blocks up to this size have segments of their own, all of one size.
constexpr size_t kSmallBlock = 1 << 20;
constexpr size_t kSmallSegment = 2 << 20;
// From this size on, a new segment is as large as the block that asked for it.
constexpr size_t kLeastExactSegment = 10 << 20;

size_t blockSize(size_t bytes);
// How much larger a cached block may be, and yet be given and counted whole.
size_t unsplitSlack(size_t block);
// The most that the allocator takes from the driver when it has no such block.
size_t segmentSize(size_t block);
// Whether a free range of a segment of this size may become such a block.
bool mayServe(size_t segment, size_t block);
// Whether a segment is one call of cudaMalloc, and is split whatever its size.
bool splitsAnySegment();

} // namespace torch::dtr
