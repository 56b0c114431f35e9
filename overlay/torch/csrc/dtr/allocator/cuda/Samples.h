#pragma once

#include <memory>

namespace torch::dtr {

// See AllocatorHooks::sample(). Needs the runtime's lock, as does freeing one.
std::shared_ptr<const char> sampleOnDevice(const void* data, size_t bytes);

} // namespace torch::dtr
