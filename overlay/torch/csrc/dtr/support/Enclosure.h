#pragma once

// Note [Opaque calls]
// ~~~~~~~~~~~~~~~~~~~
// A custom operator, compiled code or a decorated function works through raw
// pointers, so only the call as a whole can be a recipe. That is right if it is
// a function of its arguments and of the default generators. Three things see
// to it:
//
// - Each first run is watched. If an operator in it touches a tensor that is
//   neither an argument nor made inside, or is itself never replayed, the
//   results are kept.
// - What no operator shows is found by a trial. See Note [Trials].
// - A replay that differs all the same is an error. See Note [Fingerprints].

#include <c10/core/StorageImpl.h>
#include <c10/util/flat_hash_map.h>

namespace torch::dtr {

constexpr const char* kHiddenState = "it has hidden state";
constexpr const char* kOwnRandomness = "it draws random numbers of its own";
inline constexpr char kUndeclaredWrite[] = "it writes to an argument unseen";

// What the first run of an opaque call has been seen to do.
struct Enclosure {
  void keep(const char* reason) {
    why_kept = why_kept != nullptr ? why_kept : reason;
  }
  // Notes a use of the storage. Returns whether it is an argument or its own.
  bool touch(c10::StorageImpl& storage, bool write) {
    const void* address = storage._mutable_data_ptr_no_checks().get();
    if (storage.nbytes() == 0 || (address && own.count(address) > 0)) {
      return true;
    }
    const bool known = address && arguments.count(address) > 0;
    keep(!known ? kHiddenState : write ? kUndeclaredWrite : nullptr);
    return known;
  }

  ska::flat_hash_set<const void*> arguments;
  // What it has allocated, or was given to write to.
  ska::flat_hash_set<const void*> own;
  const char* why_kept = nullptr;
  bool calls_custom_operator = false;
  // The default generators that its operators have drawn from.
  ska::flat_hash_set<const void*> generators;
  double modelled_cost = 0;
};

} // namespace torch::dtr
