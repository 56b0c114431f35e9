#pragma once

#include <cstdint>
#include <optional>
#include <utility>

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
// The thread that made an autograd node, and the node's number on that thread.
using NodeId = std::pair<uint64_t, uint64_t>;
std::optional<NodeId> runningAutogradNode();
std::optional<NodeId> lastMadeAutogradNode();

} // namespace torch::dtr
