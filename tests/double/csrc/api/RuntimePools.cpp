// The runtime API's stream-ordered allocator, for backend:cudaMallocAsync. Its
// pools cache nothing, so what they reserve is what is in use.

#include "api/Errors.h"
#include "api/Stubs.h"
#include "card/Machine.h"

#include <algorithm>

using namespace cuda_double;

struct CUmemPoolHandle_st {
  uint64_t used = 0;
  uint64_t peak = 0;
};

namespace {

// Needs the machine's lock.
CUmemPoolHandle_st& poolOf(int device) {
  static auto* pools = new CUmemPoolHandle_st[settings().devices];
  return pools[device];
}

bool isPeak(cudaMemPoolAttr name) {
  return name == cudaMemPoolAttrUsedMemHigh ||
      name == cudaMemPoolAttrReservedMemHigh;
}

} // namespace

cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  const Locked machine;
  const int device = machine->stream(stream).device;
  *address = machine->allocate(device, bytes);
  if (*address == nullptr && bytes > 0) {
    return fail(cudaErrorMemoryAllocation);
  }
  auto& pool = poolOf(device);
  pool.used += bytes;
  pool.peak = std::max(pool.peak, pool.used);
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  const Locked machine;
  const Region* region = machine->memory.find(address);
  if (region == nullptr) {
    return fail(cudaErrorInvalidValue);
  }
  auto& pool = poolOf(region->device);
  pool.used -= machine->free(address, &machine->stream(stream));
  return cudaSuccess;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  const Locked machine;
  *pool = &poolOf(device);
  return cudaSuccess;
}

cudaError_t
cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr name, void* value) {
  const Locked machine;
  *static_cast<uint64_t*>(value) = isPeak(name) ? pool->peak : pool->used;
  return cudaSuccess;
}

cudaError_t
cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr name, void*) {
  const Locked machine;
  if (isPeak(name)) {
    pool->peak = pool->used;
  }
  return cudaSuccess;
}

cudaError_t
cudaDeviceGetGraphMemAttribute(int, cudaGraphMemAttributeType, void* value) {
  *static_cast<uint64_t*>(value) = 0;
  return cudaSuccess;
}

SUCCEEDS(cudaDeviceSetGraphMemAttribute)
SUCCEEDS(cudaMemPoolSetAccess)
SUCCEEDS(cudaMemPoolTrimTo)
