#include <torch/csrc/dtr/support/Phase.h>

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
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

std::optional<NodeId> runningAutogradNode() {
  if (const auto node = autograd::get_current_node()) {
    return NodeId(node->thread_id(), node->sequence_nr());
  }
  return std::nullopt;
}

std::optional<NodeId> lastMadeAutogradNode() {
  if (const uint64_t next = at::sequence_number::peek(); next > 0) {
    return NodeId(at::RecordFunction::currentThreadId(), next - 1);
  }
  return std::nullopt;
}

} // namespace torch::dtr
