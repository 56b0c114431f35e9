// Questions that the kernels ask about tensors and about the calling thread.

#include <torch/csrc/dtr/Kernels.h>

#include <ATen/Parallel.h>
#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/Phase.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>

namespace torch::dtr {
namespace {

bool isOurs(c10::DeviceType type) {
  return type == c10::kCPU || type == c10::kCUDA;
}

} // namespace

bool isBystander() {
  return thread_state.in_kernel || !runtime().active() ||
      at::in_parallel_region();
}

bool isPlain(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kWrappers{
      DispatchKey::Python,
      DispatchKey::Functionalize,
      DispatchKey::ZeroTensor,
      DispatchKey::FuncTorchBatched,
      DispatchKey::FuncTorchGradWrapper,
      DispatchKey::Batched,
      DispatchKey::NestedTensor};
  const c10::DispatchKeySet keys = tensor.key_set();
  return keys.has(DispatchKey::Dense) && !keys.has_any(kWrappers) &&
      tensor.has_storage() && isOurs(tensor.storage().device_type());
}

c10::SmallVector<c10::StorageImpl*, 3> storagesOf(const at::Tensor& tensor) {
  c10::SmallVector<c10::StorageImpl*, 3> storages;
  const auto add = [&](const at::Tensor& part) {
    // Not storage(), which wrapper tensors forbid.
    const c10::Storage& storage = part.unsafeGetTensorImpl()->unsafe_storage();
    if (storage && isOurs(storage.device_type())) {
      storages.push_back(storage.unsafeGetStorageImpl());
    }
  };
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  if (impl->unsafe_storage()) {
    add(tensor);
  } else if (auto* coo = dynamic_cast<at::SparseTensorImpl*>(impl)) {
    add(coo->indices());
    add(coo->values());
  } else if (auto* csr = dynamic_cast<at::SparseCsrTensorImpl*>(impl)) {
    add(csr->compressed_indices());
    add(csr->plain_indices());
    add(csr->values());
  }
  return storages;
}

c10::SmallVector<c10::StorageImpl*, 3> storagesOf(
    c10::ArrayRef<c10::IValue> values) {
  c10::SmallVector<c10::StorageImpl*, 3> storages;
  for (const c10::IValue& value : values) {
    forEachTensor(value, [&](const at::Tensor& tensor) {
      storages.append(storagesOf(tensor));
    });
  }
  return storages;
}

bool isFresh(const c10::Storage& storage) {
  c10::StorageImpl* impl = storage.unsafeGetStorageImpl();
  return storage.nbytes() > 0 && storage.resizable() &&
      runtime().storages.find(impl) == nullptr && Buffer::canWatch(*impl) &&
      runtime().storages.exposureOf(impl) == Exposure::None;
}

Owner ownerOfResults(Owner of_arguments) {
  // Threads of C++ libraries, gloo's for one, work through raw pointers.
  if (thread_state.unmanaged || !(isPythonThread() || runningAutogradNode())) {
    return Owner::Nobody;
  }
  if (of_arguments == Owner::User) {
    return Owner::User;
  }
  return runtime().budgets.blockOpen() ? Owner::Block : Owner::Nobody;
}

} // namespace torch::dtr
