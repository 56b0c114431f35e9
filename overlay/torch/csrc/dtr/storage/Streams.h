#pragma once

// Note [Streams]
// ~~~~~~~~~~~~~~
// A program orders its own kernels. It knows nothing of our extra work, replays
// and copies of old values, which comes long after its waits. Three rules keep
// a program that is free of races so:
//
// - Extra work runs on a stream that has written or read its inputs before, and
//   so already waits for whoever made them.
// - A stream waits for all extra work on the others before it is given an
//   operator, a pointer or memory. That covers reading what was replayed, and
//   overwriting or reusing what a replay reads. Once the runtime is idle it
//   sees no streams, so on the way there the host waits in their place.
// - An eviction gives memory back to the value's own stream, which first waits
//   for the others that have read it. What another stream writes is kept: its
//   replay would take that stream's memory.
//
// With one stream, all this costs an event for each replay.

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/util/FunctionRef.h>

#include <deque>
#include <optional>

namespace torch::dtr {

// None on the host.
std::optional<c10::Stream> currentStream(c10::Device device);

// Every method needs the runtime's lock.
class Streams {
 public:
  // Makes the device's current stream wait for the extra work on its others.
  void catchUp(c10::Device device) {
    if (clock_ > 0 && device.is_cuda()) {
      catchUp(stateOf(*currentStream(device)));
    }
  }
  // Calls `work` with the stream current, if there is one.
  void runExtra(
      std::optional<c10::Stream> stream,
      c10::function_ref<void()> work);

  // The device's current stream will have a part in a backward pass.
  void noteDifferentiated(c10::Device device);
  // Whether autograd may pass gradients between two streams of a device.
  bool gradientsCross() const {
    return gradients_cross_;
  }

  // Blocks until all extra work is done, and forgets the streams.
  void finish();
  // After a fork, which CUDA's events do not survive.
  void abandon();

 private:
  struct State {
    c10::Stream stream;
    // Recorded after its last extra work, which was at `extra_at`.
    c10::Event event{c10::kCUDA};
    uint64_t extra_at = 0;
    uint64_t caught_up_to = 0;
    bool differentiated = false;
  };

  State& stateOf(c10::Stream stream);
  void catchUp(State& state);

  std::deque<State> states_;
  // Counts the pieces of extra work.
  uint64_t clock_ = 0;
  bool gradients_cross_ = false;
};

} // namespace torch::dtr
