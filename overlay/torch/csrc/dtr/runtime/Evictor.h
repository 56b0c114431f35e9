#pragma once

#include <torch/csrc/dtr/core/Planner.h>
#include <torch/csrc/dtr/replay/Fingerprints.h>
#include <torch/csrc/dtr/runtime/Headroom.h>
#include <torch/csrc/dtr/runtime/HostLink.h>

namespace torch::dtr {

// How badly memory is wanted.
enum class Need : uint8_t {
  // It would only lie better. See Policy::isSpare().
  Spare,
  Any,
};

// Makes room within the limits. Every method needs the runtime's lock.
class Evictor {
 public:
  Evictor(
      Storages& storages,
      const Allocators& allocators,
      Fingerprints& fingerprints,
      Limits& limits,
      const Ledger& ledger,
      Observers& observers);

  // Evicts until `bytes` more fit, and `slack` beyond if it can. Throws
  // OutOfMemoryError if they do not fit.
  void makeRoom(Pool pool, size_t bytes, size_t slack = 0);
  // The slack to leave on the host for the history and for code, beside `bytes`
  // more.
  size_t hostSlack(size_t bytes);
  // Replays make no progress. Throws OutOfMemoryError, unless the limit can be
  // given up.
  void handleThrashing(Pool pool);
  // Evicts at least `bytes` if it can. Returns whether it evicted anything.
  bool evictSome(Pool pool, size_t bytes, Need need = Need::Any);
  // The second is for want of memory, and may send the value to the host.
  bool evict(Value& value);
  bool displace(Value& value);
  void evictAll();

  void beginStep(Pool pool);
  // Gives a GPU's link work, between two calls.
  void tend(Pool pool);
  void emptyHostCache();

  const Headroom headroom;
  Policy policy;
  Planner planner;
  // Frees what only reference cycles hold. It gives up the lock meanwhile.
  std::function<void()> collect_garbage;

 private:
  void followHeadroom(Pool pool, size_t bytes);
  // Returns whether there was a limit to give up. See Note [After the block].
  bool giveUpLingering();

  // Null unless it is a GPU that may offload. It is made at the first shortage.
  Courier* courierOf(Pool pool);
  // Returns the bytes of values without a recipe that it has evicted.
  size_t offloadKept(Pool pool, size_t bytes);
  [[noreturn]] void fail(Pool pool, int64_t limit, int64_t used, size_t bytes);

  struct Route {
    Route(Evictor& owner, Pool pool);

    HostLink link;
    Courier courier;
  };

  Storages& storages_;
  const Allocators& allocators_;
  Fingerprints& fingerprints_;
  Limits& limits_;
  const Ledger& ledger_;
  Observers& observers_;
  std::map<Pool, Route> routes_;
  // The part of the last hostSlack() that was for code.
  int64_t code_slack_ = 0;
};

} // namespace torch::dtr
