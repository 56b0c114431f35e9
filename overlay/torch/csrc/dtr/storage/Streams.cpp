#include <torch/csrc/dtr/storage/Streams.h>

namespace torch::dtr {

std::optional<c10::Stream> currentStream(c10::Device device) {
  if (!device.is_cuda()) {
    return std::nullopt;
  }
  return c10::impl::getDeviceGuardImpl(c10::kCUDA)->getStream(device);
}

void Streams::runExtra(
    std::optional<c10::Stream> stream,
    c10::function_ref<void()> work) {
  if (!stream) {
    return work();
  }
  const c10::StreamGuard on_stream(*stream);
  State& state = stateOf(*stream);
  catchUp(state);
  const auto record = [&] {
    catchUp(state);
    state.event.record(*stream);
    state.caught_up_to = state.extra_at = ++clock_;
  };
  try {
    work();
  } catch (...) {
    // It may have launched a kernel before it failed.
    record();
    throw;
  }
  record();
}

void Streams::noteDifferentiated(c10::Device device) {
  State& state = stateOf(*currentStream(device));
  if (!state.differentiated) {
    for (const State& other : states_) {
      gradients_cross_ |=
          other.differentiated && other.stream.device() == device;
    }
    state.differentiated = true;
  }
}

void Streams::finish() {
  try {
    for (const State& state : states_) {
      if (state.extra_at > 0) {
        state.event.synchronize();
      }
    }
  } catch (const c10::Error&) {
    // We may be in a deleter. The program's next call gets the same error.
  }
  *this = Streams();
}

void Streams::abandon() {
  static_cast<void>(new Streams(std::exchange(*this, Streams())));
}

Streams::State& Streams::stateOf(c10::Stream stream) {
  for (State& state : states_) {
    if (state.stream == stream) {
      return state;
    }
  }
  return states_.emplace_back(State{stream});
}

void Streams::catchUp(State& state) {
  if (state.caught_up_to == clock_) {
    return;
  }
  for (const State& other : states_) {
    if (other.extra_at > state.caught_up_to &&
        other.stream.device() == state.stream.device()) {
      other.event.block(state.stream);
    }
  }
  state.caught_up_to = clock_;
}

} // namespace torch::dtr
