#include "card/Races.h"

#include <algorithm>

namespace cuda_double {
namespace {

std::string describe(Work work, bool writes) {
  return std::string(writes ? "a write by " : "a read by ") + work.name +
      " on " + work.tick.stream->name;
}

bool follows(Work later, Work earlier) {
  return later.tick.stream->clock.isAfter(earlier.tick);
}

} // namespace

void Races::begin(Work work) {
  const Stream* stream = work.tick.stream;
  for (const Access& earlier : std::exchange(cached_[stream].reusable, {})) {
    if (!follows(work, earlier.work)) {
      report(
          std::string("the reuse of a freed block, open to ") + work.name +
              " on " + stream->name + ",",
          earlier);
    }
  }
}

void Races::read(Range range, Work work) {
  histories_.cover(range);
  histories_.forEach(range, [&](Range, History& history) {
    Access* own = nullptr;
    for (Access& earlier : history) {
      if (earlier.writes && !follows(work, earlier.work)) {
        report(describe(work, /*writes=*/false), earlier);
      } else if (
          !earlier.writes && earlier.work.tick.stream == work.tick.stream) {
        own = &earlier;
      }
    }
    (own != nullptr ? *own : history.emplace_back()) = {work, false};
  });
}

void Races::write(Range range, Work work) {
  histories_.forEach(range, [&](Range, const History& history) {
    for (const Access& earlier : history) {
      if (!follows(work, earlier.work)) {
        report(describe(work, /*writes=*/true), earlier);
      }
    }
  });
  histories_.assign(range, {{work, true}});
}

void Races::cache(Range range, const Stream& stream) {
  histories_.forEach(range, [&](Range, const History& history) {
    for (const Access& earlier : history) {
      if (!stream.clock.isAfter(earlier.work.tick)) {
        cached_[&stream].freed.push_back(earlier);
      }
    }
  });
}

void Races::allocateOn(const Stream& stream) {
  auto& [freed, reusable] = cached_[&stream];
  reusable.insert(reusable.end(), freed.begin(), freed.end());
  freed.clear();
}

void Races::release(Range range, const Clock& now) {
  histories_.forEach(range, [&](Range, const History& history) {
    for (const Access& earlier : history) {
      if (!now.isAfter(earlier.work.tick)) {
        report("the release of memory to the driver", earlier);
      }
    }
  });
  histories_.erase(range);
}

std::vector<std::string> Races::take() {
  return std::exchange(found_, {});
}

void Races::report(const std::string& later, const Access& earlier) {
  std::string text =
      later + " is not ordered after " + describe(earlier.work, earlier.writes);
  if (std::find(found_.begin(), found_.end(), text) == found_.end()) {
    found_.push_back(std::move(text));
  }
}

} // namespace cuda_double
