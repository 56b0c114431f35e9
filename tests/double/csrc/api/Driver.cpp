// The driver API: contexts, kernels that NVRTC or Triton compile at run time,
// and the virtual memory behind expandable_segments.

#include "api/Stubs.h"
#include "card/Machine.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

using namespace cuda_double;

namespace {

struct PhysicalMemory {
  int device;
  size_t bytes;
};

CUresult notSupported() {
  return CUDA_ERROR_NOT_SUPPORTED;
}

} // namespace

#define NOT_SUPPORTED(name) \
  STUB(name) {              \
    return notSupported();  \
  }

// NVIDIA's own libraries start with these two. Told that there is no driver,
// NVRTC still compiles, and one that has no double here fails cleanly.
STUB(cuInit) {
  return CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetExportTable(const void** table, const CUuuid*) {
  *table = nullptr;
  return notSupported();
}

cudaError_t cudaGetDriverEntryPointByVersion(
    const char* name,
    void** function,
    unsigned,
    unsigned long long,
    cudaDriverEntryPointQueryResult* result) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) {
    *function = reinterpret_cast<void*>(&notSupported);
  }
  if (result != nullptr) {
    *result = cudaDriverEntryPointSuccess;
  }
  return cudaSuccess;
}

STUB(
    cudaGetDriverEntryPoint,
    const char* name,
    void** function,
    unsigned long long flags,
    cudaDriverEntryPointQueryResult* result) {
  return cudaGetDriverEntryPointByVersion(name, function, 0, flags, result);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY
      ? "out of memory"
      : "not supported by the CUDA double";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = index;
  return CUDA_SUCCESS;
}

// Triton asks for these. Torch asks for ways to share memory between processes.
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute name, CUdevice) {
  const bool of_shared_memory =
      name == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ||
      name == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR;
  *value = of_shared_memory ? 227 << 10 : 0;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

CREATES(cuDevicePrimaryCtxRetain)
CREATES(cuCtxGetCurrent)
SUCCEEDS(cuCtxSetCurrent)
CREATES(cuModuleLoad)
CREATES(cuModuleLoadData)
CREATES(cuModuleGetFunction)
SUCCEEDS(cuModuleUnload)
SUCCEEDS(cuFuncSetAttribute)
SUCCEEDS(cuFuncSetCacheConfig)
SUCCEEDS(cuTensorMapEncodeTiled)

STUB(cuCtxGetDevice, CUdevice* device) {
  *device = current_device;
  return CUDA_SUCCESS;
}

STUB(cuFuncGetAttribute, int* value, CUfunction_attribute name) {
  *value = name == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0;
  return CUDA_SUCCESS;
}

// Triton's launchers check each pointer that they pass to a kernel.
STUB(
    cuPointerGetAttribute,
    void** value,
    CUpointer_attribute name,
    void* address) {
  if (name != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) {
    return notSupported();
  }
  *value = address;
  return Locked()->memory.find(address) != nullptr ? CUDA_SUCCESS
                                                   : CUDA_ERROR_INVALID_VALUE;
}

STUB(cuLaunchKernelEx, const CUlaunchConfig* launch) {
  return launchOn(launch->hStream);
}

CUresult cuLaunchKernel(
    CUfunction,
    unsigned,
    unsigned,
    unsigned,
    unsigned,
    unsigned,
    unsigned,
    unsigned,
    CUstream stream,
    void**,
    void**) {
  launchOn(stream);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(
    size_t* bytes,
    const CUmemAllocationProp*,
    CUmemAllocationGranularity_flags) {
  *bytes = kGranularity;
  return CUDA_SUCCESS;
}

STUB(cuMemAddressReserve, CUdeviceptr* address, size_t bytes) {
  *address = Memory::reserve(bytes).begin;
  return CUDA_SUCCESS;
}

STUB(cuMemAddressFree, void* address, size_t bytes) {
  Memory::unreserve(Range::of(address, bytes));
  return CUDA_SUCCESS;
}

STUB(
    cuMemCreate,
    PhysicalMemory** memory,
    size_t bytes,
    const CUmemAllocationProp* properties) {
  const int device = properties->location.id;
  if (!Locked()->charge(device, bytes)) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  *memory = new PhysicalMemory{device, bytes};
  return CUDA_SUCCESS;
}

STUB(cuMemRelease, PhysicalMemory* memory) {
  Locked()->refund(memory->device, memory->bytes);
  delete memory;
  return CUDA_SUCCESS;
}

STUB(cuMemMap, void* address, size_t bytes, size_t, PhysicalMemory* memory) {
  Locked()->memory.map({Range::of(address, bytes), memory->device});
  return CUDA_SUCCESS;
}

// Unlike cudaFree, it waits for nothing.
STUB(cuMemUnmap, void* address, size_t bytes) {
  const Locked machine;
  machine->release(Range::of(address, bytes), machine->streams.host());
  machine->memory.unmap(Range::of(address, bytes));
  return CUDA_SUCCESS;
}

SUCCEEDS(cuMemSetAccess)

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

// Triton and older releases of torch insist on finding these.
NOT_SUPPORTED(cuCtxGetLimit)
NOT_SUPPORTED(cuCtxSetLimit)
NOT_SUPPORTED(cuDeviceGetCount)
NOT_SUPPORTED(cuDriverGetVersion)
NOT_SUPPORTED(cuMemExportToShareableHandle)
NOT_SUPPORTED(cuMemImportFromShareableHandle)
NOT_SUPPORTED(cuMemsetD32Async)
NOT_SUPPORTED(cuStreamWriteValue32)
