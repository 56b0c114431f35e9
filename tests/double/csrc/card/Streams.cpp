#include "card/Streams.h"

#include <algorithm>

namespace cuda_double {

bool Clock::isAfter(Tick tick) const {
  const size_t slot = tick.stream->slot;
  return slot < done_.size() && done_[slot] >= tick.number;
}

bool Clock::isAfter(const Clock& other) const {
  for (size_t i = 0; i < other.done_.size(); ++i) {
    if (other.done_[i] > (i < done_.size() ? done_[i] : 0)) {
      return false;
    }
  }
  return true;
}

void Clock::join(const Clock& other) {
  done_.resize(std::max(done_.size(), other.done_.size()));
  for (size_t i = 0; i < other.done_.size(); ++i) {
    done_[i] = std::max(done_[i], other.done_[i]);
  }
}

Tick Clock::advance(const Stream& stream) {
  done_.resize(std::max<size_t>(done_.size(), stream.slot + 1));
  return {&stream, ++done_[stream.slot]};
}

Streams::Streams(int devices) {
  for (int device = 0; device < devices; ++device) {
    create(device, /*blocking=*/true, /*priority=*/0).name =
        "the default stream of cuda:" + std::to_string(device);
  }
}

Stream& Streams::create(int device, bool blocking, int priority) {
  Stream& stream = streams_.emplace_back();
  stream.device = device;
  stream.blocking = blocking;
  stream.priority = priority;
  stream.name = "stream " + std::to_string(streams_.size()) +
      " of cuda:" + std::to_string(device);
  return stream;
}

Tick Streams::enqueue(Stream& stream) {
  catchUp(stream);
  return stream.clock.advance(stream);
}

void Streams::record(Event& event, Stream& stream) {
  catchUp(stream);
  event = {stream.device, stream.clock, microseconds};
}

void Streams::finishDevice(int device) {
  for (const Stream* stream : used_) {
    if (stream->device == device) {
      finish(stream->clock);
    }
  }
}

bool Streams::poll(const Clock& work) {
  if (!lagging) {
    finish(work);
  }
  return host_.isAfter(work);
}

// Adds the order that nobody has to ask for.
void Streams::catchUp(Stream& stream) {
  if (stream.slot < 0) {
    stream.slot = used_.size();
    used_.push_back(&stream);
  }
  stream.clock.join(host_);
  const Stream* default_stream = &defaultOf(stream.device);
  for (const Stream* other : used_) {
    if (other->device == stream.device && stream.blocking && other->blocking &&
        (&stream == default_stream || other == default_stream)) {
      stream.clock.join(other->clock);
    }
  }
}

} // namespace cuda_double
