#pragma once

#include <torch/csrc/dtr/Budgets.h>
#include <torch/csrc/dtr/Storages.h>
#include <torch/csrc/dtr/Streams.h>
#include <torch/csrc/dtr/core/Graph.h>

#include <atomic>

namespace torch::dtr {

// The state of the process, and its life cycle. The runtime is active while a
// budget is open or a managed tensor lives. When idle it is off every path:
// operators and allocations run as in stock PyTorch.
//
// All but active() needs the lock; see Note [The runtime's lock].
class Runtime {
 public:
  bool active() const {
    return active_.load(std::memory_order_relaxed);
  }
  void activate();

  void open(std::shared_ptr<Budget> budget);
  // Closing the last block makes all that it managed ordinary again.
  void close(const std::shared_ptr<Budget>& budget);

  // Graph::restore, with its failure as an OutOfMemoryError.
  void restore(const std::vector<Value*>& values);
  // Restores and keeps what is replayable, of one owner or of all.
  void dropHistory(std::optional<Owner> owner = std::nullopt);
  // See Note [History is bounded]. `to_copy` is about to be written.
  void dropHistoryIfHeavy(const Buffer* to_copy = nullptr);

  // A child cannot replay: OpenMP and CUDA do not survive a fork.
  void beforeFork();
  void afterForkInChild();

  // False if the storage is dead already.
  bool retainUntilUnlock(
      const c10::weak_intrusive_ptr<c10::StorageImpl>& storage);
  // Does what is unsafe in the middle of an update.
  void beforeUnlock();

  Graph graph;
  Streams streams;
  Storages storages{graph};
  Budgets budgets{graph};

 private:
  template <class Filter, class Action>
  void withRestored(const Filter& filter, const Action& action);

  std::atomic<bool> active_{false};
  // Raised when dropping the history fails, so as not to try at every call.
  size_t min_burden_ = 0;
  std::vector<c10::intrusive_ptr<c10::StorageImpl>> retained_;
};

// Never destroyed: tensors may outlive every static.
inline Runtime& runtime() {
  static auto* instance = new Runtime();
  return *instance;
}

} // namespace torch::dtr
