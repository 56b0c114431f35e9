// cuDNN's graph API, which runs convolutions and attention. Every graph has two
// engines. The first is preferred and faster, and wants a workspace. The second
// wants none.

#include "api/Stubs.h"
#include "card/Machine.h"

#include <cudnn.h>

#include <algorithm>

using namespace cuda_double;

namespace {

constexpr int64_t kEngineCount = 2;

// Of any kind. Only engines, their configurations and plans use the field.
struct BackendDescriptor {
  int64_t engine = 0;
};

} // namespace

STUB(cudnnBackendCreateDescriptor, int, BackendDescriptor** descriptor) {
  *descriptor = new BackendDescriptor();
  return CUDNN_STATUS_SUCCESS;
}

STUB(cudnnBackendDestroyDescriptor, BackendDescriptor* descriptor) {
  delete descriptor;
  return CUDNN_STATUS_SUCCESS;
}

SUCCEEDS(cudnnBackendFinalize)

STUB(
    cudnnBackendSetAttribute,
    BackendDescriptor* descriptor,
    cudnnBackendAttributeName_t name,
    cudnnBackendAttributeType_t,
    int64_t /*count*/,
    const void* values) {
  if (name == CUDNN_ATTR_ENGINE_GLOBAL_INDEX) {
    descriptor->engine = *static_cast<const int64_t*>(values);
  } else if (
      name == CUDNN_ATTR_ENGINECFG_ENGINE ||
      name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG) {
    *descriptor = **static_cast<BackendDescriptor* const*>(values);
  }
  return CUDNN_STATUS_SUCCESS;
}

STUB(
    cudnnBackendGetAttribute,
    BackendDescriptor* descriptor,
    cudnnBackendAttributeName_t name,
    cudnnBackendAttributeType_t,
    int64_t room,
    int64_t* count,
    void* values) {
  auto* number = static_cast<int64_t*>(values);
  auto* descriptors = static_cast<BackendDescriptor**>(values);
  int64_t found = 1;
  switch (name) {
    case CUDNN_ATTR_ENGINEHEUR_RESULTS:
      found = room > 0 ? std::min(room, kEngineCount) : kEngineCount;
      for (int64_t i = 0; i < std::min(room, found); ++i) {
        descriptors[i]->engine = i;
      }
      break;
    case CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT:
      *number = kEngineCount;
      break;
    case CUDNN_ATTR_ENGINE_GLOBAL_INDEX:
      *number = descriptor->engine;
      break;
    case CUDNN_ATTR_ENGINECFG_ENGINE:
    case CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG:
      *descriptors[0] = *descriptor;
      break;
#if CUDNN_VERSION >= 90200
    case CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE:
#endif
    case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
      *number = descriptor->engine == 0 ? settings().workspace : 0;
      break;
#if CUDNN_VERSION >= 90200
    case CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED:
      *static_cast<int32_t*>(values) = 0;
      break;
#endif
    default:
      // Knobs, notes and the like, of which an engine may have none.
      found = 0;
  }
  if (count != nullptr) {
    *count = found;
  }
  return CUDNN_STATUS_SUCCESS;
}

STUB(cudnnBackendExecute, Handle* handle, BackendDescriptor* plan) {
  const Locked machine;
  machine->last_engine = plan->engine;
  machine->launch(
      machine->stream(handle->stream),
      /*microseconds=*/plan->engine == 0 ? 100 : 200);
  return CUDNN_STATUS_SUCCESS;
}
