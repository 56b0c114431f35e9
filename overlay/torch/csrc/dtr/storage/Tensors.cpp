#include <torch/csrc/dtr/storage/Tensors.h>

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>
#include <torch/csrc/dtr/operators/Operator.h>

namespace torch::dtr {
namespace {

bool isOurs(c10::DeviceType type) {
  return type == c10::kCPU || type == c10::kCUDA;
}

} // namespace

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

StorageList storagesOf(const at::Tensor& tensor) {
  StorageList storages;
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

StorageList storagesOf(c10::ArrayRef<c10::IValue> values) {
  StorageList storages;
  for (const c10::IValue& value : values) {
    forEachTensor(value, [&](const at::Tensor& tensor) {
      storages.append(storagesOf(tensor));
    });
  }
  return storages;
}

} // namespace torch::dtr
