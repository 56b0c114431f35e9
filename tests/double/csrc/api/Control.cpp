// What Python's `double` and the watcher call.

#include "api/Control.h"

#include "card/Machine.h"

using namespace cuda_double;

extern "C" {

bool double_counters(int device, Counters* counters) {
  if (device < 0 || device >= settings().devices) {
    return false;
  }
  *counters = Locked()->counters[device];
  return true;
}

void double_reset_peak() {
  const Locked machine;
  for (Counters& counters : machine->counters) {
    counters.peak_bytes = counters.used_bytes;
  }
}

int64_t double_last_engine() {
  return Locked()->last_engine;
}

// Returns the previous setting.
bool double_set_lagging(bool lagging) {
  return std::exchange(Locked()->streams.lagging, lagging);
}

// One on each line. Valid until this thread's next call.
const char* double_take_races() {
  static thread_local std::string lines;
  lines.clear();
  for (const std::string& race : Locked()->races.take()) {
    lines += race + "\n";
  }
  return lines.c_str();
}

} // extern "C"

namespace cuda_double {

void noteBlockAllocated(Range block, void* stream, int device) {
  const Locked machine;
  machine->races.allocateOn(machine->stream(stream, device));
  Operators::ofThisThread().noteAllocation(block);
}

void noteBlockFreed(Range block, void* stream, int device) {
  const Locked machine;
  machine->races.cache(block, machine->stream(stream, device));
  Operators::ofThisThread().noteFree(block);
}

} // namespace cuda_double
