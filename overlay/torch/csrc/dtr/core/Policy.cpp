// Note [Choosing a victim]
// ~~~~~~~~~~~~~~~~~~~~~~~~
// The victim is the value with the lowest
//
//     cost / (bytes * staleness)
//
// where cost is that of its own call, of the evicted ancestors that a replay
// would have to run first, and of the evicted descendants that would from now
// on have to run it first. Backward asks for values in the reverse order of
// their making, so the stalest is needed last. (Its square root does better on
// U-Net and GPT-2, but far worse on recurrent networks; see tests/policy.)
//
// A search scores a fixed number of candidates: a random sample, and the
// runners-up of the search before, through which good victims accumulate.

#include <torch/csrc/dtr/core/Policy.h>

#include <torch/csrc/dtr/support/Stopwatch.h>

#include <algorithm>
#include <limits>

namespace torch::dtr {
namespace {

constexpr size_t kScanAllUpTo = 64;
constexpr size_t kSampleSize = 32;
constexpr size_t kRunnersUp = 4;
// Descendants weigh less, because one replay of the victim serves them all.
constexpr double kDownstreamWeight = 0.1;
// A gradient is needed within a few calls, and its replay would take far more
// memory than its cost shows. Worse is only what the running replay has use
// for.
constexpr double kGradientPenalty = 1e3;
constexpr double kPlannedPenalty = 1e6;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

} // namespace

Value* Policy::pickVictim(Pool pool) {
  const Timer timer(timing, search_timer);
  const std::vector<Value*>& candidates = graph_.candidates(pool);
  previous_.swap(best_);
  best_.clear();
  if (sampling && candidates.size() > kScanAllUpTo) {
    // Slots, unlike pointers, cannot dangle: at worst one names another value.
    for (const Scored& runner_up : previous_) {
      consider(candidates, runner_up.slot % candidates.size());
    }
    // In a long history each of these is a cache miss, so let them overlap.
    size_t sample[kSampleSize];
    for (size_t& slot : sample) {
      slot = random_() % candidates.size();
      __builtin_prefetch(&candidates[slot]->producer);
      __builtin_prefetch(&candidates[slot]->last_used);
    }
    for (const size_t slot : sample) {
      __builtin_prefetch(&candidates[slot]->producer->cost);
    }
    for (const size_t slot : sample) {
      consider(candidates, slot);
    }
  }
  if (best_.empty()) {
    for (size_t slot = 0; slot < candidates.size(); ++slot) {
      consider(candidates, slot);
    }
  }
  return best_.empty() ? nullptr : candidates[best_.front().slot];
}

bool Policy::isSpare(const Value& value) {
  return value.resident() && value.producer != nullptr && value.locks == 0 &&
      value.planned_uses == 0;
}

double Policy::spareCost(const Value& value) {
  return isSpare(value) ? score(value, kInfinity) * value.bytes : kInfinity;
}

void Policy::reset() {
  random_.seed();
  best_.clear();
}

// Exact up to `bound`; beyond it, only known to be beyond.
double Policy::score(const Value& value, double bound) {
  const double staleness =
      graph_.now() - value.last_used + 1e-3 * value.producer->cost;
  double gain = value.bytes * staleness;
  if (value.producer->backward) {
    gain /= kGradientPenalty;
  }
  if (value.planned_uses > 0) {
    gain /= kPlannedPenalty;
  }
  const double cost_bound = bound * gain;
  if (value.needed() && value.producer->cost > cost_bound) {
    return kInfinity;
  }
  const double downstream = kDownstreamWeight *
      graph_.downstreamCost(value, cost_bound / kDownstreamWeight);
  if (downstream == 0 && !value.needed()) {
    return 0;
  }
  return (downstream + graph_.upstreamCost(value, cost_bound - downstream)) /
      gain;
}

void Policy::consider(const std::vector<Value*>& candidates, size_t slot) {
  const auto same_slot = [&](const Scored& other) {
    return other.slot == slot;
  };
  if (candidates[slot]->locks > 0 ||
      std::any_of(best_.begin(), best_.end(), same_slot)) {
    return;
  }
  const double bound =
      best_.size() < kRunnersUp ? kInfinity : best_.back().score;
  const Timer timer(timing, scoring_timer);
  const Scored scored{score(*candidates[slot], bound), slot};
  const auto better = [](const Scored& a, const Scored& b) {
    return a.score < b.score;
  };
  best_.insert(
      std::upper_bound(best_.begin(), best_.end(), scored, better), scored);
  if (best_.size() > kRunnersUp) {
    best_.pop_back();
  }
}

} // namespace torch::dtr
