// The module torch.dtr._C. Its functions are described in torch/dtr/_C.pyi.

#include <torch/csrc/dtr/allocator/Factories.h>
#include <torch/csrc/dtr/dispatch/Interception.h>
#include <torch/csrc/dtr/operators/Lists.h>
#include <torch/csrc/dtr/python/Bindings.h>
#include <torch/csrc/dtr/support/HostMemory.h>
#include <torch/csrc/dtr/support/ThreadState.h>

namespace torch::dtr {
namespace {

template <class Predicate>
bool anyStorage(const at::Tensor& tensor, const Predicate& predicate) {
  const auto storages = unwrappedStorages(tensor);
  return std::any_of(storages.begin(), storages.end(), predicate);
}

std::shared_ptr<Budget> open(
    const std::vector<std::optional<int64_t>>& limits,
    bool is_block,
    bool check,
    bool deterministic,
    std::optional<int64_t> offload,
    int64_t ranks) {
  auto budget = std::make_shared<Budget>();
  for (const std::optional<int64_t> limit : limits) {
    budget->limits.push_back(limit.value_or(kUnlimited));
    budget->gauges.push_back(
        limit ? std::nullopt : std::optional(Budget::Gauge()));
  }
  budget->offload_bytes = offload;
  budget->ranks = ranks;
  budget->is_block = is_block;
  budget->check = check;
  budget->deterministic = deterministic;
  runtime().open(budget);
  return budget;
}

void close(const std::shared_ptr<Budget>& budget) {
  runtime().close(budget);
}

at::Tensor ordinaryCopy(const at::Tensor& tensor) {
  const FlagGuard unmanaged(thread_state.unmanaged);
  return tensor.clone();
}

at::Tensor managedCopy(const at::Tensor& tensor) {
  TORCH_CHECK(
      isPlain(tensor),
      "torch.dtr: checkpoint() takes a dense tensor on the CPU or CUDA, "
      "outside "
      "torch.func. Use torch.dtr.budget(), which takes any program.");
  runtime().activate();
  const FlagGuard counted(thread_state.allocating_managed);
  at::Tensor copy = ordinaryCopy(tensor);
  runtime().storages.adopt(copy.storage());
  c10::StorageImpl* storage = copy.storage().unsafeGetStorageImpl();
  runtime().observers.tell(
      &Observer::adopted, storage, runtime().storages.find(storage));
  return copy;
}

bool isManaged(const at::Tensor& tensor) {
  return anyStorage(tensor, [](c10::StorageImpl* storage) {
    // See dispatch/Trivial.cpp.
    const bool is_trivial = runtime().limits.blockOpen() &&
        storage->nbytes() < runtime().limits.smallBytes() &&
        runtime().allocators.host->counts(addressOf(storage));
    return is_trivial || runtime().storages.ownerOf(storage) != Owner::Nobody;
  });
}

bool isEvicted(const at::Tensor& tensor) {
  return anyStorage(tensor, [](c10::StorageImpl* storage) {
    const Buffer* buffer = runtime().storages.find(storage);
    return buffer != nullptr && !buffer->resident();
  });
}

bool evict(const at::Tensor& tensor) {
  return isEvicted(tensor) || anyStorage(tensor, [](c10::StorageImpl* storage) {
           Buffer* buffer = runtime().storages.find(storage);
           return buffer != nullptr && runtime().evictor.evict(*buffer);
         });
}

void pin(const at::Tensor& tensor) {
  for (c10::StorageImpl* storage : unwrappedStorages(tensor)) {
    runtime().storages.pin(storage, "pin() was called on it");
  }
}

void pinAll() {
  const FlagGuard unlimited(thread_state.unlimited);
  runtime().history.drop();
  for (Buffer* buffer : runtime().storages.buffers()) {
    buffer->traits.pin = Pin::Address;
  }
}

void handOut(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    for (c10::StorageImpl* storage : unwrappedStorages(tensor)) {
      runtime().storages.handOut(storage, Exposure::None);
    }
  }
}

void emptyCache() {
  emptyCpuCache();
  runtime().evictor.emptyHostCache();
}

void share(const c10::Storage& storage) {
  runtime().storages.handOut(storage.unsafeGetStorageImpl(), Exposure::Shared);
}

} // namespace

PYBIND11_MODULE(_C, module) {
  bindThreads(module);
  runtime().allocators = {
      makeCpuAllocator(runtime()), makeCudaAllocator(runtime())};

  bindFunctions(module);
  bindGraphs(module);
  bindInstruments(module);
  bindLaunches(module);
  bindPredictions(module);
  bindProfiler(module);
  bindRawAccess(module);
  module.def(
      "describe_operators",
      [](const std::string& key, decltype(name_lists) lists) {
        name_lists = std::move(lists);
        runtime().intercept = makeInterceptor(runtime(), key);
      });
  module.def("set_audited", [](bool on) { runtime().audited = on; });
  py::class_<Budget, std::shared_ptr<Budget>>(module, "Budget");
  module.attr("UNLIMITED") = kUnlimited;
  module.def(
      "open",
      locked(&open),
      py::arg("limits"),
      py::kw_only(),
      py::arg("is_block") = true,
      py::arg("check") = false,
      py::arg("deterministic") = false,
      py::arg("offload") = py::none(),
      py::arg("ranks") = 1);
  module.def("close", locked(&close));
  module.def("managed_copy", locked(&managedCopy));
  module.def("ordinary_copy", locked(&ordinaryCopy));
  module.def("is_managed", locked(&isManaged));
  module.def("is_evicted", locked(&isEvicted));
  module.def("evict", locked(&evict));
  module.def("pin", locked(&pin));
  module.def("pin_all", locked(&pinAll));
  module.def("hand_out", locked(&handOut));
  module.def("share", locked(&share));
  module.def("empty_cache", locked(&emptyCache));
  module.def("free_host_bytes", &freeHostBytes, py::arg("root") = "");
  module.def("follow_mem_pools", locked(&followMemPools));
  module.def("is_active", [] { return runtime().active(); });
  module.def("set_unmanaged", [](bool unmanaged) {
    return std::exchange(thread_state.unmanaged, unmanaged);
  });
}

} // namespace torch::dtr
