#pragma once

#include <cstdint>
#include <optional>

namespace torch::dtr {

// What autograd is doing on this thread. With create_graph=True a backward pass
// counts as forward: its gradients are activations like any other.
enum class Phase : uint8_t {
  Forward,
  Backward,
  // Putting a gradient into a leaf's `.grad`.
  Accumulating,
};

Phase currentPhase();
// The sequence number of the node that this thread runs, if any.
std::optional<uint64_t> runningAutogradNode();

} // namespace torch::dtr
