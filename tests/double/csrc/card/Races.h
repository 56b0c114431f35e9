// Note [Races]
// ~~~~~~~~~~~~
// Every byte remembers its last write, and each stream's last read since. Work
// that reads it must be ordered after that write, and work that writes or frees
// it after all of these. See Note [Stream order].
//
// The caching allocator frees at once, and hands the block to the next request
// on the block's stream. Whether it picks that block is luck, which a test must
// not depend on. So a freed block counts as written by the first work that
// follows any allocation on its stream. A wait before then is in time, and
// autograd relies on that.

#pragma once

#include "card/RangeMap.h"
#include "card/Streams.h"

#include <optional>
#include <unordered_map>
#include <utility>

namespace cuda_double {

// `name` is that of an operator or a CUDA call, and is never freed.
struct Work {
  Tick tick;
  const char* name;
};

class Races {
 public:
  // Comes before the reads and writes of each piece of work.
  void begin(Work work);
  void read(Range range, Work work);
  void write(Range range, Work work);

  // The caching allocator's doings.
  void cache(Range range, const Stream& stream);
  void allocateOn(const Stream& stream);

  // The memory goes back to the driver, at the time `now`.
  void release(Range range, const Clock& now);

  // Describes each race found since the last call.
  std::vector<std::string> take();

 private:
  struct Access {
    Work work;
    bool writes;
  };
  // The last write, if there was one, and the reads since.
  using History = std::vector<Access>;
  // Other streams' accesses to the blocks in one stream's cache.
  struct Cached {
    History freed;
    History reusable;
  };

  void report(const std::string& later, const Access& earlier);

  RangeMap<History> histories_;
  std::unordered_map<const Stream*, Cached> cached_;
  std::vector<std::string> found_;
};

} // namespace cuda_double
