#include <torch/csrc/dtr/storage/Unallocated.h>

#include <c10/util/ScopeExit.h>
#include <torch/csrc/dtr/operators/Operator.h>

namespace torch::dtr {
namespace {

struct Allocation final : Call {
  bool replay() override {
    auto& buffer = static_cast<Buffer&>(*outputs[0]);
    const c10::OptionalStreamGuard on_stream(buffer.stream);
    buffer.setBytes(allocateBytes(buffer.device(), buffer.bytes));
    return true;
  }
};

} // namespace

void watchUnallocated(
    Storages& storages,
    const c10::Storage& storage,
    Traits traits) {
  Buffer& buffer = storages.watch(storage, traits);
  buffer.kept_because = kUninitialized;
  buffer.blank = buffer.unallocated = true;
  storages.graph.reroute(buffer, std::make_unique<Allocation>());
  storages.graph.evict(buffer);
}

void allocate(Storages& storages, Buffer& buffer) {
  Graph& graph = storages.graph;
  graph.lock(buffer);
  const auto unlock = c10::make_scope_exit([&] { graph.unlock(buffer); });
  buffer.producer->replay();
  graph.refill(buffer);
  graph.seal(buffer);
  buffer.unallocated = false;
}

} // namespace torch::dtr
