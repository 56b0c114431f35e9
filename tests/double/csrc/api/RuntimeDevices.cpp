// The runtime API's devices, which pose as H100s, and its errors.

#include "api/Errors.h"
#include "api/Stubs.h"
#include "card/Machine.h"

#include <cstdio>
#include <cstring>

using namespace cuda_double;

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = settings().devices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= settings().devices) {
    return fail(cudaErrorInvalidDevice);
  }
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  cudaDeviceProp& card = *properties = {};
  std::strcpy(card.name, "CUDA double (not a GPU)");
  card.major = 9;
  card.pciBusID = card.uuid.bytes[0] = device;
  card.totalGlobalMem = settings().memory;
  card.l2CacheSize = 50 << 20;
  card.memoryBusWidth = 5120;
  card.unifiedAddressing = 1;
  card.multiProcessorCount = 132;
  card.warpSize = 32;
  card.maxThreadsPerBlock = 1024;
  card.maxThreadsDim[0] = card.maxThreadsDim[1] = 1024;
  card.maxThreadsDim[2] = 64;
  card.maxGridSize[0] = INT32_MAX;
  card.maxGridSize[1] = card.maxGridSize[2] = UINT16_MAX;
  card.maxThreadsPerMultiProcessor = 2048;
  card.maxBlocksPerMultiProcessor = 32;
  card.regsPerBlock = card.regsPerMultiprocessor = 64 << 10;
  card.sharedMemPerBlock = 48 << 10;
  card.sharedMemPerBlockOptin = 227 << 10;
  card.sharedMemPerMultiprocessor = 228 << 10;
  return cudaSuccess;
}

cudaError_t
cudaDeviceGetAttribute(int* value, cudaDeviceAttr name, int device) {
  cudaDeviceProp card;
  cudaGetDeviceProperties(&card, device);
  const std::map<cudaDeviceAttr, size_t> values = {
      {cudaDevAttrComputeCapabilityMajor, card.major},
      {cudaDevAttrComputeCapabilityMinor, card.minor},
      {cudaDevAttrClockRate, 1980000},
      {cudaDevAttrMemoryClockRate, 2619000},
      {cudaDevAttrGlobalMemoryBusWidth, card.memoryBusWidth},
      {cudaDevAttrL2CacheSize, card.l2CacheSize},
      {cudaDevAttrMultiProcessorCount, card.multiProcessorCount},
      {cudaDevAttrWarpSize, card.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, card.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor,
       card.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxGridDimX, card.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, card.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, card.maxGridSize[2]},
      {cudaDevAttrMaxSharedMemoryPerBlock, card.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, card.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor,
       card.sharedMemPerMultiprocessor},
  };
  // Most of the others ask whether a feature is there.
  *value = values.count(name) > 0 ? values.at(name) : 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int length, int device) {
  std::snprintf(id, length, "0000:%02x:00.0", device);
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  Locked()->synchronize(current_device);
  return cudaSuccess;
}

SUCCEEDS(cudaProfilerStart)
SUCCEEDS(cudaProfilerStop)
