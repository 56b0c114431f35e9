#include <torch/csrc/dtr/allocator/cuda/MemPools.h>

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <optional>

namespace torch::dtr {
namespace {

// Overrules every filter on this thread.
thread_local std::optional<MemPoolId> forced;

// We cannot hold a pool: a MemPool insists on being its last user.
bool isAlive(
    MemPools::Allocator& allocator,
    c10::DeviceIndex device,
    MemPoolId pool) {
  try {
    return allocator.getPoolUseCount(device, pool) > 0;
  } catch (const c10::Error&) {
    return false;
  }
}

} // namespace

void MemPools::begin(
    Allocator& allocator,
    c10::DeviceIndex device,
    MemPoolId pool,
    Filter filter) {
  Filter ours = [pool, filter = std::move(filter)](cudaStream_t stream) {
    return forced ? *forced == pool : filter(stream);
  };
  allocator.beginAllocateToPool(device, pool, ours);
  routes_.push_back({device, pool, std::move(ours)});
}

void MemPools::end(
    Allocator& allocator,
    c10::DeviceIndex device,
    MemPoolId pool) {
  if (const auto route = find(device, pool); route != routes_.end()) {
    routes_.erase(route);
  }
  allocator.endAllocateToPool(device, pool);
}

MemPoolId MemPools::current(c10::DeviceIndex device) const {
  for (auto route = routes_.rbegin(); route != routes_.rend(); ++route) {
    if (route->device == device &&
        route->filter(c10::cuda::getCurrentCUDAStream(device))) {
      return route->pool;
    }
  }
  return {};
}

void MemPools::force(
    Allocator& allocator,
    c10::DeviceIndex device,
    MemPoolId pool,
    c10::function_ref<void()> work) {
  const bool unrouted = pool != MemPoolId() &&
      find(device, pool) == routes_.end() && isAlive(allocator, device, pool);
  if (unrouted) {
    begin(allocator, device, pool, [](cudaStream_t) { return false; });
  }
  const auto restore =
      c10::make_scope_exit([&, previous = std::exchange(forced, pool)] {
        forced = previous;
        if (unrouted) {
          end(allocator, device, pool);
          allocator.releasePool(device, pool);
        }
      });
  work();
}

std::vector<MemPools::Route>::iterator MemPools::find(
    c10::DeviceIndex device,
    MemPoolId pool) {
  return std::find_if(routes_.begin(), routes_.end(), [&](const Route& route) {
    return route.device == device && route.pool == pool;
  });
}

} // namespace torch::dtr
