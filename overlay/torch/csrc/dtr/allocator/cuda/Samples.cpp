#include <torch/csrc/dtr/allocator/cuda/Samples.h>

#include <c10/cuda/CUDAStream.h>
#include <torch/csrc/dtr/storage/Allocators.h>

#include <unordered_map>

namespace torch::dtr {
namespace {

constexpr size_t kRowBytes = 16;
constexpr size_t kRows = kSampleBytes / kRowBytes;
// Pinning memory is slow, so each stream gets all its slots at once.
constexpr size_t kSlots = 2048;
// Cards refuse a pitch of 2 GiB.
constexpr size_t kMostPitch = 1 << 30;

// A slot stays with its stream, because a copy into it may still be queued.
std::vector<char*>& freeSlots(c10::cuda::CUDAStream stream) {
  static auto* all = new std::unordered_map<c10::Stream, std::vector<char*>>();
  const auto [slots, is_new] = all->try_emplace(stream.unwrap());
  if (is_new) {
    void* memory = nullptr;
    C10_CUDA_CHECK(
        cudaHostAlloc(&memory, kSlots * kSampleBytes, cudaHostAllocPortable));
    for (size_t i = 0; i < kSlots; ++i) {
      slots->second.push_back(static_cast<char*>(memory) + i * kSampleBytes);
    }
  }
  return slots->second;
}

} // namespace

std::shared_ptr<const char> sampleOnDevice(const void* data, size_t bytes) {
  if (bytes < kSampleBytes) {
    return nullptr;
  }
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  std::vector<char*>& slots = freeSlots(stream);
  // An odd number of rows apart, so as not to stay in one column of a matrix.
  const size_t apart =
      (std::min(bytes / kRows, kMostPitch) / kRowBytes - 1) | 1;
  if (slots.empty() ||
      cudaMemcpy2DAsync(
          slots.back(),
          kRowBytes,
          data,
          apart * kRowBytes,
          kRowBytes,
          kRows,
          cudaMemcpyDeviceToHost,
          stream) != cudaSuccess) {
    // A real fault of the device is reported by the program's own next call.
    static_cast<void>(slots.empty() ? cudaSuccess : cudaGetLastError());
    return nullptr;
  }
  char* slot = slots.back();
  slots.pop_back();
  return {slot, [&slots](char* freed) { slots.push_back(freed); }};
}

} // namespace torch::dtr
