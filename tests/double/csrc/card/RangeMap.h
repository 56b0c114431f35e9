#pragma once

#include "card/Range.h"

#include <iterator>
#include <map>

namespace cuda_double {

// A value for each address, stored by ranges. Most addresses have none.
template <class Value>
class RangeMap {
 public:
  // Calls visit(part, value) for each part of `range` that has a value.
  template <class Visit>
  void forEach(Range range, const Visit& visit) {
    for (auto it = split(range.begin), end = split(range.end); it != end;
         ++it) {
      visit(Range{it->first, it->second.end}, it->second.value);
    }
  }

  // Gives a default value to the parts of `range` that have none.
  void cover(Range range) {
    for (uintptr_t next = range.begin; next < range.end;) {
      auto it = split(next);
      if (it == parts_.end() || it->first > next) {
        const bool is_last = it == parts_.end() || it->first > range.end;
        it = parts_.insert(it, {next, {is_last ? range.end : it->first, {}}});
      }
      next = it->second.end;
    }
  }

  void assign(Range range, Value value) {
    erase(range);
    if (range.size() > 0) {
      parts_[range.begin] = {range.end, std::move(value)};
    }
  }

  void erase(Range range) {
    const auto begin = split(range.begin);
    parts_.erase(begin, split(range.end));
  }

 private:
  struct Part {
    uintptr_t end;
    Value value;
  };

  // Cuts the part that spans `address`. Returns the first part from there on.
  auto split(uintptr_t address) {
    const auto after = parts_.lower_bound(address);
    if (after == parts_.begin() || std::prev(after)->second.end <= address) {
      return after;
    }
    Part& before = std::prev(after)->second;
    const auto rest = parts_.insert(after, {address, before});
    before.end = address;
    return rest;
  }

  std::map<uintptr_t, Part> parts_;
};

} // namespace cuda_double
