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

// What an operator does as it is differentiated. The graph's own are not, and
// the step's tape has to begin before the first of them.
void beginGraph(const py::list& inputs) {
  if (!isDifferentiated(/*opaque=*/true)) {
    return;
  }
  for (const py::handle input : inputs) {
    if (!THPVariable_Check(input.ptr())) {
      continue;
    }
    const at::Tensor& tensor = THPVariable_Unpack(input.ptr());
    if (!runtime().limits.awaits_backward && isParameter(tensor)) {
      runtime().beginStep(poolOf(tensor.device()));
    }
    if (tensor.is_cuda() && tensor.requires_grad()) {
      runtime().streams.noteDifferentiated(tensor.device());
    }
  }
}

c10::Storage blankStorage(c10::Device device, size_t bytes) {
  const Owner owner = ownerOfResults(runtime().limits, Owner::Nobody);
  const bool watched = owner != Owner::Nobody &&
      bytes >= std::max<size_t>(runtime().limits.smallBytes(), 1);
  c10::Storage storage(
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
  return storage;
}

at::Tensor makeBlank(
    c10::Device device,
    const std::vector<int64_t>& sizes,
    const std::vector<int64_t>& strides,
    at::ScalarType type) {
  if (device.is_cuda() && !device.has_index()) {
    device = c10::impl::VirtualGuardImpl(c10::kCUDA).getDevice();
  }
  const size_t bytes =
      at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(type));
  at::Tensor tensor = tensorOver(blankStorage(device, bytes), type);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

// With all of its storage, where Inductor may have left room for padding.
at::Tensor renew(const Geometry& husk) {
  at::Tensor tensor = tensorOver(
      blankStorage(husk.device, husk.storage_bytes),
      c10::typeMetaToScalarType(husk.dtype));
  const c10::IntArrayRef shape(husk.shape);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      shape.slice(0, husk.rank()), shape.slice(husk.rank()), husk.offset);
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
  const auto start = reinterpret_cast<uintptr_t>(
      addressOf(tensor.storage().unsafeGetStorageImpl()));
  return (start + tensor.storage_offset() * tensor.itemsize()) % alignment == 0;
}

} // namespace

void bindGraphs(py::module_& module) {
  module.def("can_launch", locked(&canLaunch));
  module.def("begin_graph", locked(&beginGraph));
  module.def("end_graph", locked(&endGraph));
  module.def("make_blank", locked(&makeBlank));
  py::class_<Geometry>(module, "Husk")
      .def(py::init<const at::Tensor&>())
      .def("renew", locked(&renew));
  module.def("is_aligned", locked(&isAligned));
}

} // namespace torch::dtr
