// Note [What a launch touches]
// ~~~~~~~~~~~~~~~~~~~~~~~~~~~~
// A launch says which stream it is on, but its arguments are opaque. So the
// watcher tells us which operator is running. Each launch is taken to read that
// operator's inputs, and to write what its schema says it writes and all that
// it has allocated so far: results, temporaries and workspaces. Where operators
// nest, the innermost counts. Copies and fills name their own bytes.

#pragma once

#include "card/Range.h"

#include <vector>

namespace cuda_double {

// The operators that one thread is in.
class Operators {
 public:
  struct Use {
    Range range;
    bool writes;
  };

  static Operators& ofThisThread();

  void enter(const char* name, const std::vector<Use>& arguments);
  void leave();
  void noteAllocation(Range range);
  void noteFree(Range range);

  // Null outside any operator.
  const char* name() const;
  std::vector<Use> uses() const;

 private:
  struct Call {
    const char* name;
    std::vector<Use> arguments;
    std::vector<Use> allocations;
  };

  std::vector<Call> calls_;
};

} // namespace cuda_double
