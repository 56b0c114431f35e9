#pragma once

#include <torch/csrc/dtr/core/Node.h>

#include <functional>
#include <memory>
#include <stdexcept>

namespace torch::dtr {

// Thrown when replays keep evicting what other replays need.
struct NoProgress : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The history: which values exist, which have bytes, and how to get the others
// back. It owns its nodes and deletes each once nothing can ask for it. No
// method recurses, whatever the depth of the history. Not thread-safe.
class Graph {
 public:
  // Takes a value that is live, resident and, so far, kept.
  Value& add(std::unique_ptr<Value> value);
  // Makes `outputs` replayable.
  void record(
      std::unique_ptr<Call> call,
      const std::vector<Value*>& inputs,
      std::vector<Value*> outputs);

  // The program can no longer reach the value. May delete it.
  void release(Value& value);
  // Its bytes have been taken over by a write.
  void surrender(Value& value);
  // Keeps a resident value for good, and forgets how it was made.
  void seal(Value& value);
  // Returns false if the value cannot be evicted now. May delete it.
  bool evict(Value& value);

  void lock(Value& value);
  // May delete the value.
  void unlock(Value& value);
  // Replays what it takes to make the values, which are locked, resident.
  void restore(const std::vector<Value*>& values);
  // Whether the call being replayed may write over this input.
  bool mayOverwrite(const Value& input) const;

  // The cost of replaying a value and its evicted ancestors, and the cost of
  // the evicted descendants that wait for it. Both stop once beyond `bound`.
  double upstreamCost(const Value& value, double bound);
  double downstreamCost(const Value& value, double bound);

  // The evictable values for which alone at least `least(value)` calls are
  // kept.
  std::vector<Value*> withLongTails(
      const std::function<size_t(const Value&)>& least);

  // Throws std::logic_error if the history contradicts itself. It is slow.
  void checkInvariants();

  const std::vector<Value*>& values() const {
    return values_.values();
  }
  // Values that are resident and replayable; some may be locked.
  const std::vector<Value*>& candidates(Pool pool);
  size_t poolCount() const {
    return pools_.size();
  }
  // Values that are live and replayable, resident or not.
  const std::vector<Value*>& replayable() const {
    return replayable_.values();
  }
  size_t replayableBytes() const {
    return replayable_bytes_;
  }
  size_t replayableBytes(Pool pool) {
    return pools(pool).replayable_bytes;
  }
  size_t evictedBytes(Pool pool) {
    return pools(pool).evicted_bytes;
  }
  // Memory that only the history holds: kept values that are no longer live.
  size_t orphanBytes() const {
    return orphan_bytes_;
  }
  size_t callCount() const {
    return call_count_;
  }

  // The clock advances by the cost of each call that runs.
  double now() const {
    return now_;
  }
  void advance(double cost) {
    now_ += cost;
  }

  // Called between replays. It may throw, and may use the graph.
  std::function<void()> on_progress;

 private:
  class Plan;

  struct PoolState {
    ValueSet<&Value::candidate_slot> candidates;
    size_t evicted_bytes = 0;
    size_t replayable_bytes = 0;
  };

  PoolState& pools(Pool pool);
  void setState(Value& value, bool live, bool resident);
  void dropBytes(Value& value);
  void disown(Call& call);
  void unlinkProducer(Value& value);
  void enqueue(Value& value);
  void collect();

  std::vector<PoolState> pools_;
  ValueSet<&Value::slot> values_;
  ValueSet<&Value::replayable_slot> replayable_;
  size_t replayable_bytes_ = 0;
  size_t orphan_bytes_ = 0;
  size_t call_count_ = 0;
  uint64_t next_order_ = 0;
  uint64_t walk_ = 0;
  double now_ = 0;
  // Values that may have become garbage.
  std::vector<Value*> suspects_;
  bool collecting_ = false;
};

} // namespace torch::dtr
