#pragma once

// Note [Unallocated blanks]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// A compiled graph allocates a kernel's results before it names the kernel's
// inputs. To make room then might evict those, and their replays would have to
// fit beside results that hold nothing yet. So these blanks begin as evicted,
// and get their memory when they are first held, after all else.

#include <torch/csrc/dtr/storage/Storages.h>

namespace torch::dtr {

// Both need the runtime's lock. The first takes a new storage with no memory.
void watchUnallocated(Storages&, const c10::Storage&, Traits);
// Makes it a blank like any other.
void allocate(Storages&, Buffer&);

inline bool isUnallocated(const Buffer& buffer) {
  return buffer.unallocated && !buffer.resident();
}

} // namespace torch::dtr
