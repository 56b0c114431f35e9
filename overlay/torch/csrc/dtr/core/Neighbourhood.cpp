// Walks from a value: what its eviction would cost, counting evicted neighbours
// on both sides, and how much history it keeps alive.

#include <torch/csrc/dtr/core/Graph.h>

#include <utility>

namespace torch::dtr {
namespace {

// Bounds on one walk, so that scoring takes constant time in any history.
constexpr size_t kMaxVisits = 256;
constexpr int kMaxDeadRun = 6;
// What lies beyond the bound is unknown, but not small.
constexpr double kUnfinishedFactor = 4;

} // namespace

double Graph::upstreamCost(const Value& value, double bound) {
  const uint64_t walk = ++walk_;
  Call* queue[kMaxVisits];
  size_t size = 0;
  queue[size++] = value.producer;
  double total = value.producer->cost;
  for (size_t i = 0; i < size && total <= bound; ++i) {
    for (const Use& use : queue[i]->inputs) {
      Call* parent = use.value->producer;
      if (use.value->resident() || parent == nullptr || parent->mark == walk) {
        continue;
      }
      if (size == kMaxVisits) {
        return total * kUnfinishedFactor;
      }
      parent->mark = walk;
      total += parent->cost;
      queue[size++] = parent;
    }
  }
  return total;
}

double Graph::downstreamCost(const Value& value, double bound) {
  // A run of dead values counts only once it leads to one that is needed.
  struct Path {
    const Value* end;
    double cost;
    int dead_run;
  };
  const uint64_t walk = ++walk_;
  Path queue[kMaxVisits];
  size_t size = 0;
  size_t visits = 0;
  queue[size++] = {&value, 0, 0};
  double total = 0;
  for (size_t i = 0; i < size && total <= bound; ++i) {
    const Path path = queue[i];
    for (Use* use = path.end->uses; use != nullptr; use = use->next) {
      if (++visits == kMaxVisits) {
        return total * kUnfinishedFactor;
      }
      Call& call = *use->call;
      if (call.mark == walk) {
        continue;
      }
      call.mark = walk;
      double cost = path.cost + call.cost;
      for (const Value* output : call.outputs) {
        if (output == nullptr || output->resident() || size == kMaxVisits) {
          continue;
        }
        if (output->needed()) {
          total += cost;
          cost = 0;
          queue[size++] = {output, 0, 0};
        } else if (path.dead_run < kMaxDeadRun) {
          queue[size++] = {output, cost, path.dead_run + 1};
        }
      }
    }
  }
  return total;
}

std::vector<Value*> Graph::withLongTails(
    const std::function<size_t(const Value&)>& least) {
  const uint64_t walk = ++walk_;
  std::vector<Call*> tail;
  const auto extend = [&](Call* call) {
    if (call != nullptr && std::exchange(call->mark, walk) != walk) {
      tail.push_back(call);
    }
  };
  std::vector<Value*> found;
  // What an evicted value needs has to stay anyway.
  for (const State state : {State::Evicted, State::Evictable}) {
    for (Value* value : replayable()) {
      tail.clear();
      extend(value->state == state ? value->producer : nullptr);
      for (size_t i = 0; i < tail.size(); ++i) {
        for (const Use& use : tail[i]->inputs) {
          extend(use.value->live() ? nullptr : use.value->producer);
        }
      }
      if (state == State::Evictable && tail.size() >= least(*value)) {
        found.push_back(value);
      }
    }
  }
  return found;
}

} // namespace torch::dtr
