#pragma once

#include <cuda_runtime_api.h>

namespace cuda_double {

inline thread_local cudaError_t last_error = cudaSuccess;

inline cudaError_t fail(cudaError_t error) {
  return last_error = error;
}

} // namespace cuda_double
