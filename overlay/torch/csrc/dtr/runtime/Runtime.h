#pragma once

#include <torch/csrc/dtr/replay/Context.h>
#include <torch/csrc/dtr/runtime/Evictor.h>

namespace torch::dtr {

// The parts of the runtime, put together, and their life cycle. It is active
// while a budget is open or a managed tensor lives. When idle it is off every
// path: operators and allocations run as in stock PyTorch.
//
// All but active() needs the lock; see Note [The runtime's lock].
class Runtime {
 public:
  Runtime();

  bool active() const {
    return active_.load(std::memory_order_relaxed);
  }
  void activate();

  void open(std::shared_ptr<Budget> budget);
  // Closing the last block makes all that it managed ordinary again.
  void close(const std::shared_ptr<Budget>& budget);

  // A child cannot replay: OpenMP and CUDA do not survive a fork.
  void beforeFork();
  void afterForkInChild();
  // Does what is unsafe in the middle of an update.
  void beforeUnlock();

  // Switches our kernels on, those of new operators too, or off.
  std::function<void(bool)> intercept;
  // Check the graph's invariants after every operator.
  bool audited = false;

  Allocators allocators;
  Observers observers;
  Graph graph;
  Streams streams;
  History history{graph};
  Storages storages{graph, history, streams, allocators};
  ReplayContext replays{graph, streams, allocators};
  Limits limits;
  Ledger ledger{allocators, limits, graph};
  Evictor evictor{storages, limits, ledger, observers};

 private:
  void setActive(bool active);
  void budgetsChanged();

  std::atomic<bool> active_{false};
};

} // namespace torch::dtr
