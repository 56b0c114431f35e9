#pragma once

#include <torch/csrc/dtr/Buffer.h>
#include <torch/csrc/dtr/Phase.h>
#include <torch/csrc/dtr/core/Stopwatch.h>
#include <torch/csrc/dtr/output/LineWriter.h>

#include <atomic>
#include <map>

namespace torch::dtr {

// A line of the user's program, as torch/dtr/_recording.py has numbered it.
using Site = std::optional<int64_t>;

// What the runtime does to memory, as torch.dtr.record() writes it. Needs the
// runtime's lock. Its texts are operators' names and our own reasons, which
// need no escaping.
class Trace {
 public:
  Trace(int file, std::string path) : writer(file, std::move(path)) {}

  // Set by the module.
  static inline Site (*site_of_caller)() = nullptr;

  // The site of a call: `caller`, or within autograd that of the forward call.
  Site attribute(Site caller);
  void tensor(const Buffer& buffer, const std::string& op, Site site);
  // These two take no buffer, which may be gone by then.
  void evict(Pool pool, uint64_t id);
  void free(Pool pool, uint64_t id);
  void replay(
      Pool pool,
      const std::string& op,
      c10::ArrayRef<uint64_t> ids,
      double seconds);
  void allocation(Pool pool);
  void budgetsChanged();
  void end();

  LineWriter writer;

 private:
  struct Gauge {
    std::optional<int64_t> limit;
    // As of the last event, or the highest since, and when that was.
    int64_t high = 0;
    std::optional<double> high_time;
  };

  // Brings the reader up to date with a pool, and returns its usage.
  int64_t catchUp(Pool pool);
  void emit(const char* event, Pool pool, const std::string& fields);
  void write(
      const char* event,
      double time,
      Pool pool,
      int64_t used,
      const std::string& fields);

  const Stopwatch clock_;
  std::map<Pool, Gauge> gauges_;
  // By the last autograd node made before the call.
  std::map<NodeId, Site> forward_sites_;
};

// Null unless recording. Only a test for null is allowed without the lock.
inline std::atomic<Trace*> active_trace{nullptr};

// Runs Python code, so call it before taking the lock.
inline Site callerIfRecording() {
  return active_trace != nullptr ? Trace::site_of_caller() : std::nullopt;
}

} // namespace torch::dtr
