// The runtime API's streams and events. No stream is ever captured.

#include "api/Errors.h"
#include "api/Stubs.h"
#include "card/Machine.h"

using namespace cuda_double;

struct CUevent_st : Event {};

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(
    cudaStream_t* stream,
    unsigned flags,
    int priority) {
  const bool blocking = (flags & cudaStreamNonBlocking) == 0;
  *stream = reinterpret_cast<cudaStream_t>(
      &Locked()->streams.create(current_device, blocking, priority));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

// Memory remembers the streams that have used it.
SUCCEEDS(cudaStreamDestroy)

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = Locked()->stream(stream).priority;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  const Locked machine;
  const Stream& stream = machine->stream(handle);
  machine->synchronize(stream.device, stream.clock);
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const Locked machine;
  return machine->streams.poll(machine->stream(stream).clock)
      ? cudaSuccess
      : cudaErrorNotReady;
}

cudaError_t
cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  const Locked machine;
  Stream& stream = machine->stream(handle);
  ++machine->counters[stream.device].waits;
  machine->streams.wait(stream, *event);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st();
  (*event)->device = current_device;
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
  const Locked machine;
  Stream& stream = machine->stream(handle);
  if (stream.device != event->device) {
    return fail(cudaErrorInvalidResourceHandle);
  }
  machine->streams.record(*event, stream);
  return cudaSuccess;
}

cudaError_t
cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  Locked()->synchronize(event->device, event->clock);
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Locked()->streams.poll(event->clock) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t
cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds =
      static_cast<int64_t>(end->microseconds - start->microseconds) / 1e3;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(
    cudaStream_t,
    cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

// Its later parameters differ between releases.
STUB(
    cudaStreamGetCaptureInfo,
    cudaStream_t stream,
    cudaStreamCaptureStatus* status) {
  return cudaStreamIsCapturing(stream, status);
}

STUB(cudaStreamBeginCapture) {
  return fail(cudaErrorNotSupported);
}

SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
