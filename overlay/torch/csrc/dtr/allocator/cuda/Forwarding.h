#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <type_traits>
#include <utility>

// Every virtual method of CUDAAllocator, on any pin, that is forwarded as it
// is. Signatures are deduced and absent names are skipped, so one list serves
// all pins. The DTR suite compares it with the installed header.
#define DTR_FORALL_FORWARDED(_)  \
  _(allocateWithAddress)         \
  _(allocation_stream_info)      \
  _(annotateMemory)              \
  _(attachAllocatorTraceTracker) \
  _(attachOomRejectionObserver)  \
  _(attachOutOfMemoryObserver)   \
  _(checkPoolLiveAllocations)    \
  _(copy_data)                   \
  _(createOrIncrefPool)          \
  _(emptyCache)                  \
  _(enable)                      \
  _(enablePeerAccess)            \
  _(ensureExistsAndIncrefPool)   \
  _(getBaseAllocation)           \
  _(getCheckpointState)          \
  _(getContextForPointer)        \
  _(getDeviceStats)              \
  _(getExpandableSegmentSizes)   \
  _(getIpcDevPtr)                \
  _(getMemoryFraction)           \
  _(getMemoryInfo)               \
  _(getPoolUseCount)             \
  _(getUserMetadata)             \
  _(init)                        \
  _(initialized)                 \
  _(isCaptureContext)            \
  _(isEnabled)                   \
  _(isHistoryEnabled)            \
  _(is_simple_data_ptr)          \
  _(markCaptureBegin)            \
  _(markCaptureEnd)              \
  _(memcpyAsync)                 \
  _(name)                        \
  _(popCompileContext)           \
  _(pushCompileContext)          \
  _(raw_delete)                  \
  _(raw_deleter)                 \
  _(recordAnnotation)            \
  _(recordHistory)               \
  _(releasePool)                 \
  _(resetAccumulatedStats)       \
  _(resetPeakStats)              \
  _(restoreExpandableSegment)    \
  _(setCheckpointPoolState)      \
  _(setMemoryFraction)           \
  _(setNoSplit)                  \
  _(setUseOnOOM)                 \
  _(setUserMetadata)             \
  _(shareIpcHandle)              \
  _(snapshot)                    \
  _(supportsUserMetadata)

namespace torch::dtr {
namespace forwarding {

struct Root : c10::cuda::CUDACachingAllocator::CUDAAllocator {
  CUDAAllocator* inner = nullptr;
};

#define DTR_OVERRIDE(method, qualifier)                             \
  template <class Base, class R, class C, class... A>               \
  struct Override_##method<Base, R (C::*)(A...) qualifier> : Base { \
    R method(A... args) qualifier override {                        \
      return this->inner->method(std::forward<A>(args)...);         \
    }                                                               \
  };

// Forward_method<Base> is Base with that one method forwarded, if it has it.
// The compiler's time grows steeply with the depth of the hierarchy.
#define DTR_DEFINE_LAYER(method)                                               \
  template <class Base, class Pointer>                                         \
  struct Override_##method;                                                    \
  DTR_OVERRIDE(method, )                                                       \
  DTR_OVERRIDE(method, const)                                                  \
  template <class Base, class R>                                               \
  Override_##method<Base, decltype(&R::method)>* pick_##method(R*);            \
  template <class Base>                                                        \
  Base* pick_##method(...);                                                    \
  template <class Base>                                                        \
  using Forward_##method = std::remove_pointer_t<decltype(pick_##method<Base>( \
      std::declval<Root*>()))>;
DTR_FORALL_FORWARDED(DTR_DEFINE_LAYER)

#define DTR_OPEN_LAYER(method) Forward_##method <
#define DTR_CLOSE_LAYER(method) >
using Layers = DTR_FORALL_FORWARDED(DTR_OPEN_LAYER) Root
    DTR_FORALL_FORWARDED(DTR_CLOSE_LAYER);

} // namespace forwarding

// A CUDAAllocator that leaves the methods above to `inner`.
using ForwardingCudaAllocator = forwarding::Layers;

} // namespace torch::dtr
