// NVML, which torch opens by its own file name: to count the devices, to word
// an out-of-memory error, and for expandable_segments.

#include "api/Stubs.h"
#include "card/Settings.h"

namespace {

constexpr int kNotSupported = 3;

} // namespace

SUCCEEDS(nvmlInit)
SUCCEEDS(nvmlInit_v2)
SUCCEEDS(nvmlDeviceGetGpuFabricInfoV)

STUB(nvmlDeviceGetCount_v2, unsigned* count) {
  *count = cuda_double::settings().devices;
  return 0;
}

STUB(nvmlDeviceGetHandleByPciBusId_v2, const char*, void** device) {
  *device = device;
  return 0;
}

STUB(nvmlDeviceGetComputeRunningProcesses, void*, unsigned* count) {
  *count = 0;
  return 0;
}

STUB(nvmlSystemGetCudaDriverVersion_v2, int* version) {
  *version = 13000;
  return 0;
}

STUB(nvmlDeviceGetNvLinkRemoteDeviceType) {
  return kNotSupported;
}

STUB(nvmlDeviceGetNvLinkRemotePciInfo_v2) {
  return kNotSupported;
}
