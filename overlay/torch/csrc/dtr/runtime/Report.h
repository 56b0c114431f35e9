#pragma once

// What the user is told when a budget is too small.

#include <torch/csrc/dtr/storage/Storages.h>

namespace torch::dtr {

// Throws OutOfMemoryError: `bytes` more do not fit, with all else evicted.
[[noreturn]] void refuse(
    const Storages& storages,
    Pool pool,
    int64_t limit,
    int64_t used,
    size_t bytes);

// See Note [After the block].
void warnOfGivingUp();

// Replays take `factor` times the work, where `demand` would need none.
void warnOfThrashing(Pool pool, int64_t limit, int64_t demand, double factor);

} // namespace torch::dtr
