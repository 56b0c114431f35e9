// What a compiled graph needs of us between its kernels. See Note [Launches].

#include <torch/csrc/dtr/python/Bindings.h>

#include <ATen/EmptyTensor.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/dtr/dispatch/Invocation.h>
#include <torch/csrc/dtr/storage/Unallocated.h>

namespace torch::dtr {
namespace {

bool canLaunch() {
  return !isBystander(runtime()) &&
      ownerOfResults(runtime().limits, Owner::Nobody) != Owner::Nobody;
}

// The step's tape has to begin before the graph's first allocation.
void beginGraph(const py::list& inputs) {
  if (runtime().limits.awaits_backward || !isDifferentiated()) {
    return;
  }
  for (const py::handle input : inputs) {
    if (THPVariable_Check(input.ptr()) &&
        isParameter(THPVariable_Unpack(input.ptr()))) {
      const c10::Device device = THPVariable_Unpack(input.ptr()).device();
      return runtime().beginStep(poolOf(device));
    }
  }
}

at::Tensor makeBlank(
    c10::Device device,
    const std::vector<int64_t>& sizes,
    const std::vector<int64_t>& strides,
    at::ScalarType type,
    int64_t offset) {
  if (device.is_cuda() && !device.has_index()) {
    device = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  }
  const size_t bytes =
      at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(type), offset);
  const Owner owner = ownerOfResults(runtime().limits, Owner::Nobody);
  const bool watched = owner != Owner::Nobody &&
      bytes >= std::max<size_t>(runtime().limits.smallBytes(), 1);
  const c10::Storage storage(
      c10::Storage::use_byte_size_t(),
      bytes,
      watched ? c10::DataPtr(nullptr, device) : allocateBytes(device, bytes),
      allocatorFor(device),
      /*resizable=*/true);
  if (watched) {
    Traits traits{owner};
    traits.mem_pool =
        runtime().allocators.of(poolOf(device)).currentMemPool(device);
    watchUnallocated(runtime().storages, storage, traits);
  }
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(storage),
      c10::DispatchKeySet(c10::computeDispatchKey(type, at::kStrided, device)),
      c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
  return tensor;
}

// An extension may be about to fill what the program has made with `empty`.
void endGraph(const py::sequence& outputs) {
  Storages& storages = runtime().storages;
  for (const py::handle output : outputs) {
    if (!THPVariable_Check(output.ptr())) {
      continue;
    }
    for (auto* storage : storagesOf(THPVariable_Unpack(output.ptr()))) {
      if (Buffer* buffer = storages.find(storage);
          buffer != nullptr && isUnallocated(*buffer)) {
        allocate(storages, *buffer);
      }
    }
  }
}

// An evicted storage comes back aligned.
bool isAligned(const at::Tensor& tensor, size_t alignment) {
  const auto start = reinterpret_cast<uintptr_t>(addressOf(tensor.storage().unsafeGetStorageImpl()));
  return (start + tensor.storage_offset() * tensor.itemsize()) % alignment == 0;
}

} // namespace

void bindGraphs(py::module_& module) {
  module.def("can_launch", locked(&canLaunch));
  module.def("begin_graph", locked(&beginGraph));
  module.def("end_graph", locked(&endGraph));
  module.def("make_blank", locked(&makeBlank), py::arg("device"), py::arg("sizes"), py::arg("strides"), py::arg("dtype"), py::arg("offset") = 0);
  module.def("is_aligned", locked(&isAligned));
}

} // namespace torch::dtr
