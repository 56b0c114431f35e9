#pragma once

#include <torch/csrc/dtr/core/Graph.h>
#include <torch/csrc/dtr/storage/Buffer.h>

namespace torch::dtr {

// The host memory of a recorded call, with its share of autograd's graph.
constexpr size_t kBytesPerCall = 1024;

// Uses the recorded calls to get values back, and drops them once they are a
// burden. Every method needs the runtime's lock.
class History {
 public:
  explicit History(Graph& graph) : graph_(graph) {}

  // Graph::restore, with its failure as an OutOfMemoryError.
  void restore(const std::vector<Value*>& values);
  // Restores the live buffers that pass the filter, and keeps them if `seal`.
  void restoreAll(c10::function_ref<bool(const Buffer&)> filter, bool seal);
  // Restores and keeps what is replayable, of one owner or of all.
  void drop(std::optional<Owner> owner = std::nullopt);
  // See Note [History is bounded]. `to_copy` is about to be written.
  void dropIfHeavy(const Buffer* to_copy = nullptr);
  // Keeps what is resident, if that may free `wanted` bytes of old values that
  // only recipes hold. Returns whether it freed any.
  bool freeOrphans(size_t wanted);
  void reset(bool bounded) {
    bounded_ = bounded;
    min_burden_ = 0;
  }

  std::function<void()> on_restored;

 private:
  void seal(Value& value);

  Graph& graph_;
  bool bounded_ = true;
  // Raised when dropping the history fails, so as not to try at every call.
  size_t min_burden_ = 0;
};

} // namespace torch::dtr
