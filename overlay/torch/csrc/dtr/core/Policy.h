#pragma once

#include <torch/csrc/dtr/core/Graph.h>

#include <random>

namespace torch::dtr {

// Chooses what to evict. See Note [Choosing a victim].
class Policy {
 public:
  explicit Policy(Graph& graph) : graph_(graph) {}

  // Null if nothing in the pool can be evicted.
  Value* pickVictim(Pool pool);

  // Whether a value may go merely because of where it lies. Not one that the
  // running replay wants: the plan might never end.
  static bool isSpare(const Value& value);
  // What evicting it costs, in a unit that adds up over values. Infinite unless
  // it is spare.
  double spareCost(const Value& value);

  // From here on, the same history gives the same choices.
  void reset();

  bool sampling = true;
  // The seconds in searches while `timing`, and the part of them in scoring.
  bool timing = false;
  double search_timer = 0;
  double scoring_timer = 0;

 private:
  struct Scored {
    double score;
    size_t slot;
  };

  double score(const Value& value, double bound);
  void consider(const std::vector<Value*>& candidates, size_t slot);

  Graph& graph_;
  std::minstd_rand random_;
  // The best of the last search, best first.
  std::vector<Scored> best_;
  std::vector<Scored> previous_;
};

} // namespace torch::dtr
