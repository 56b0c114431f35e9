#include "card/Operators.h"

#include <algorithm>

namespace cuda_double {

Operators& Operators::ofThisThread() {
  // Never destroyed: tensors are still freed while a thread ends.
  static thread_local auto* operators = new Operators();
  return *operators;
}

void Operators::enter(const char* name, const std::vector<Use>& arguments) {
  calls_.push_back({name, arguments, {}});
}

void Operators::leave() {
  const std::vector<Use> left = std::move(calls_.back().allocations);
  calls_.pop_back();
  if (!calls_.empty()) {
    std::vector<Use>& outer = calls_.back().allocations;
    outer.insert(outer.end(), left.begin(), left.end());
  }
}

void Operators::noteAllocation(Range range) {
  // The block may be part of a segment that was allocated for it.
  noteFree(range);
  if (!calls_.empty()) {
    calls_.back().allocations.push_back({range, /*writes=*/true});
  }
}

void Operators::noteFree(Range range) {
  const auto is_freed = [&](const Use& use) {
    return use.range.overlaps(range);
  };
  for (Call& call : calls_) {
    for (std::vector<Use>* uses : {&call.arguments, &call.allocations}) {
      uses->erase(
          std::remove_if(uses->begin(), uses->end(), is_freed), uses->end());
    }
  }
}

const char* Operators::name() const {
  return calls_.empty() ? nullptr : calls_.back().name;
}

std::vector<Operators::Use> Operators::uses() const {
  const Call& call = calls_.back();
  std::vector<Use> uses = call.arguments;
  uses.insert(uses.end(), call.allocations.begin(), call.allocations.end());
  return uses;
}

} // namespace cuda_double
