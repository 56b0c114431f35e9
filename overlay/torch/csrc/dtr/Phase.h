#pragma once

#include <cstdint>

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
bool runsAutogradNode();

} // namespace torch::dtr
