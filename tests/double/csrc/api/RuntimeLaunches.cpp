// The runtime API's launches, and what nvcc makes of `kernel<<<...>>>()`.

#include "api/Errors.h"
#include "api/Stubs.h"
#include "card/Machine.h"

#include <tuple>

using namespace cuda_double;

namespace {

thread_local std::tuple<dim3, dim3, size_t, cudaStream_t> configuration;

} // namespace

extern "C" unsigned __cudaPushCallConfiguration(
    dim3 grid,
    dim3 block,
    size_t shared,
    cudaStream_t stream) {
  configuration = {grid, block, shared, stream};
  return 0;
}

extern "C" cudaError_t __cudaPopCallConfiguration(
    dim3* grid,
    dim3* block,
    size_t* shared,
    cudaStream_t* stream) {
  std::tie(*grid, *block, *shared, *stream) = configuration;
  return cudaSuccess;
}

cudaError_t
cudaLaunchKernel(const void*, dim3, dim3, void**, size_t, cudaStream_t handle) {
  const Locked machine;
  Stream& stream = machine->stream(handle);
  if (stream.device != current_device) {
    return fail(cudaErrorInvalidResourceHandle);
  }
  machine->launch(stream);
  return cudaSuccess;
}

extern "C" decltype(cudaLaunchKernel) __cudaLaunchKernel
    __attribute__((alias("cudaLaunchKernel")));
extern "C" decltype(cudaLaunchKernel) cudaLaunchCooperativeKernel
    __attribute__((alias("cudaLaunchKernel")));
CREATES(__cudaGetKernel)

cudaError_t cudaLaunchKernelExC(
    const cudaLaunchConfig_t* launch,
    const void* kernel,
    void** arguments) {
  return cudaLaunchKernel(
      kernel, launch->gridDim, launch->blockDim, arguments, 0, launch->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  attributes->ptxVersion = attributes->binaryVersion = 90;
  return cudaSuccess;
}

SUCCEEDS(cudaFuncSetAttribute)

STUB(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int* blocks) {
  *blocks = 2;
  return cudaSuccess;
}
