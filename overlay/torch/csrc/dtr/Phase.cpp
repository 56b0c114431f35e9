#include <torch/csrc/dtr/Phase.h>

#include <torch/csrc/autograd/function.h>

namespace torch::dtr {

Phase currentPhase() {
  if (c10::GradMode::is_enabled()) {
    return Phase::Forward;
  }
  const auto node = autograd::get_current_node();
  if (!node) {
    return Phase::Forward;
  }
  // AccumulateGrad is the one node with this sequence number.
  return node->sequence_nr() == UINT64_MAX ? Phase::Accumulating
                                           : Phase::Backward;
}

std::optional<uint64_t> runningAutogradNode() {
  const auto node = autograd::get_current_node();
  return node ? std::optional(node->sequence_nr()) : std::nullopt;
}

} // namespace torch::dtr
