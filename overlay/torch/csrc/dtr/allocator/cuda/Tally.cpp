#include <torch/csrc/dtr/allocator/cuda/Tally.h>

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace torch::dtr {
namespace {

struct Entry {
  c10::DataPtr data;
  size_t bytes;
};

// The context of a pointer has to be its address, or it cannot be watched.
struct Entries {
  std::mutex mutex;
  std::unordered_map<void*, Entry> by_address;
};

Entries& entries() {
  static auto* instance = new Entries();
  return *instance;
}

std::array<std::atomic<int64_t>, INT8_MAX + 1> totals{};

void release(void* address) {
  std::unique_lock guard(entries().mutex);
  const auto node = entries().by_address.extract(address);
  guard.unlock();
  totals[node.mapped().data.device().index()] -= node.mapped().bytes;
}

} // namespace

c10::DataPtr tallied(c10::DataPtr data, size_t bytes) {
  void* address = data.get();
  if (address == nullptr) {
    return data;
  }
  const c10::Device device = data.device();
  const std::lock_guard guard(entries().mutex);
  entries().by_address.emplace(address, Entry{std::move(data), bytes});
  totals[device.index()] += bytes;
  return {address, address, &release, device};
}

int64_t talliedBytes(c10::DeviceIndex device) {
  return totals[device];
}

} // namespace torch::dtr
