#pragma once

#include <torch/csrc/dtr/core/Policy.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>

namespace torch::dtr {

constexpr int64_t kUnlimited = INT64_MAX;
// The host memory of a recorded call, with its share of autograd's graph.
constexpr size_t kBytesPerCall = 1024;

struct Statistics {
  // For each pool.
  std::vector<int64_t> peak_bytes;
  size_t evictions = 0;
  size_t rematerializations = 0;
  double compute_seconds = 0;
  double replay_seconds = 0;
  // Keyed by the operator's name, which lives for good.
  std::unordered_map<const std::string*, size_t> replayed;
  std::unordered_map<const std::string*, const char*> kept;
};

// One `with` block, or what torch.set_memory_budget() has set.
struct Budget {
  // For each pool; pools beyond the end are unlimited.
  std::vector<int64_t> limits;
  // A block manages all that is computed while it is open.
  bool is_block = true;
  // Evict all that can be evicted after every operator.
  bool check = false;
  // Use modelled costs, and not measured ones.
  bool deterministic = false;

  Statistics statistics;
  // Host memory that was counted before the block began.
  int64_t host_base = 0;
  // The peak had nothing been evicted, for each pool.
  std::vector<int64_t> demand_bytes;
  bool lifted = false;
  bool warned = false;
};

// The original DTR's switches.
struct Switches {
  bool sampling = true;
  bool ignore_small_tensors = true;
  bool profile = false;
};

// Seconds, counted while Switches::profile is on.
struct Timers {
  double compute = 0;
  double replay = 0;
  double search = 0;
  // A part of the search.
  double scoring = 0;
};

// How badly memory is wanted.
enum class Need : uint8_t {
  // It would only lie better. See Policy::isSpare().
  Spare,
  Any,
};

// The open budgets: enforces their limits and keeps their statistics. All but
// blockOpen() needs the runtime's lock.
class Budgets {
 public:
  explicit Budgets(Graph& graph) : graph_(graph), policy_(graph) {}

  void open(std::shared_ptr<Budget> budget);
  // Ends its limits and its peak, but not yet its counts.
  void lift(Budget& budget);
  void remove(const std::shared_ptr<Budget>& budget);
  void clear();

  bool empty() const {
    return open_.empty();
  }
  bool blockOpen() const {
    return block_open_.load(std::memory_order_relaxed);
  }
  bool checking() const {
    return checking_;
  }
  bool deterministic() const {
    return deterministic_;
  }
  // Results smaller than this take less memory than their history would.
  size_t smallBytes() const {
    return small_bytes_;
  }
  // The innermost open budget, or else the one closed last. May be null.
  std::shared_ptr<Budget> current() const;

  struct Usage {
    int64_t bytes;
    std::optional<int64_t> limit;
  };
  // By the open budget that has the least room in the pool.
  Usage usage(Pool pool) const;
  // The least limit that holds now, on a GPU.
  int64_t limit(Pool pool) const;

  const Switches& switches() const {
    return switches_;
  }
  void setSwitches(const Switches& switches);

  // Evicts until `bytes` more fit, and `slack` beyond if it can. Throws
  // OutOfMemoryError if they do not fit.
  void makeRoom(Pool pool, size_t bytes, size_t slack = 0);
  // The records of many small calls, ours and autograd's, are host memory too.
  // This is the room to leave for them, so that the process keeps to the limit.
  size_t hostSlack() const;
  // The most that tensors and cached pages may take on the host.
  int64_t hostCeiling() const;
  // Evicts at least `bytes` if it can. Returns whether it evicted anything.
  bool evictSome(Pool pool, size_t bytes, Need need = Need::Any);
  double spareCost(const Value& value) {
    return policy_.spareCost(value);
  }
  bool evict(Value& value);
  void evictAll();

  void noteUsage(Pool pool);
  void noteCall(double seconds);
  void noteReplay(const std::string& name, double seconds);
  void noteKept(const std::string& name, const char* reason);
  void warnIfThrashing();

  bool suspended = false;
  Timers timers;

 private:
  void update();
  Value* pickVictim(Pool pool);
  bool freeOrphans(size_t wanted);
  [[noreturn]] void refuse(Pool pool, size_t bytes, const Budget& budget);

  Graph& graph_;
  Policy policy_;
  Switches switches_;
  std::vector<std::shared_ptr<Budget>> open_;
  std::shared_ptr<Budget> last_;
  std::atomic<bool> block_open_{false};
  bool checking_ = false;
  bool deterministic_ = false;
  size_t small_bytes_ = kSmallBytes;
  size_t host_limit_ = kUnlimited;

  static constexpr size_t kSmallBytes = 256;
};

} // namespace torch::dtr
