// As c10_cuda is built. Without it, its header denies expandable segments.
#define PYTORCH_C10_DRIVER_API_SUPPORTED

#include <torch/csrc/dtr/allocator/cuda/Rounding.h>

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/util/llvmMathExtras.h>
#include <torch/csrc/dtr/support/Version.h>

namespace torch::dtr {
namespace {

using CudaConfig = c10::cuda::CUDACachingAllocator::CUDAAllocatorConfig;
#if DTR_TORCH_AT_LEAST(2, 10)
using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
#else
using Config = CudaConfig;
#endif

constexpr size_t kLeastBlock = 512;

size_t largeSegment() {
#if DTR_TORCH_AT_LEAST(2, 11)
  return Config::large_segment_size();
#else
  return 20 << 20;
#endif
}

size_t roundUp(size_t bytes, size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

bool isOversize(size_t bytes) {
  return bytes >= Config::max_split_size();
}

} // namespace

size_t blockSize(size_t bytes) {
  const size_t divisions =
      bytes > kLeastBlock ? Config::roundup_power2_divisions(bytes) : 0;
  return divisions > 1 && bytes > kLeastBlock * divisions
      ? roundUp(bytes, c10::llvm::PowerOf2Floor(bytes) / divisions)
      : roundUp(bytes, kLeastBlock);
}

size_t unsplitSlack(size_t block) {
  return isOversize(block)  ? Config::max_non_split_rounding_size()
      : block > kSmallBlock ? kSmallBlock
                            : 0;
}

size_t segmentSize(size_t block) {
  if (block <= kSmallBlock) {
    return kSmallSegment;
  }
  const bool exact =
      block >= kLeastExactSegment && !CudaConfig::expandable_segments();
  return roundUp(block, exact ? kSmallSegment : largeSegment());
}

bool mayServe(size_t segment, size_t block) {
  if (CudaConfig::expandable_segments()) {
    return true;
  }
  return isOversize(block) ? segment < block + unsplitSlack(block)
                           : !isOversize(segment);
}

bool splitsAnySegment() {
  return !CudaConfig::expandable_segments() &&
      Config::max_split_size() == SIZE_MAX;
}

} // namespace torch::dtr
