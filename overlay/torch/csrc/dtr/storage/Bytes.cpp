// Allocating, copying and filling memory, whatever tensor it may belong to.

#include <torch/csrc/dtr/storage/Buffer.h>

#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/dtr/support/ThreadState.h>

#include <cmath>
#include <cstring>

namespace torch::dtr {
namespace {

at::Tensor asTensor(const void* address, c10::Device device, size_t bytes) {
  return tensorOver(
      c10::Storage(
          c10::Storage::use_byte_size_t(),
          bytes,
          c10::DataPtr(const_cast<void*>(address), device)),
      at::kByte);
}

// The keys of modes, autograd and the like.
c10::DispatchKeySet aboveBackends() {
  return c10::DispatchKeySet(c10::DispatchKeySet::FULL) -
      c10::DispatchKeySet(
             c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::Python);
}

} // namespace

at::Tensor tensorOver(c10::Storage storage, c10::ScalarType type) {
  const int64_t size = storage.nbytes() / c10::elementSize(type);
  const c10::DispatchKeySet keys(
      c10::computeDispatchKey(type, at::kStrided, storage.device()));
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous({size});
  return tensor;
}

Unseen::Unseen()
    : backend_only_(
          c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
          aboveBackends()) {}

c10::Allocator* allocatorFor(c10::Device device) {
  return device.is_cuda() ? at::detail::getCUDAHooks().getCUDADeviceAllocator()
                          : c10::GetCPUAllocator();
}

c10::DataPtr allocateBytes(c10::Device device, size_t bytes) {
  const c10::DeviceGuard on_device(device);
  const FlagGuard counted(thread_state.allocating_managed);
  const FlagGuard not_a_factory(thread_state.in_kernel);
  return allocatorFor(device)->allocate(bytes);
}

void fillBlank(const at::Tensor& tensor) {
  const at::Context& context = at::globalContext();
  const bool poisoned = context.deterministicAlgorithms() &&
      context.deterministicFillUninitializedMemory();
  const size_t bytes = tensor.storage().nbytes();
  if (poisoned &&
      (!tensor.is_floating_point() || bytes % tensor.itemsize() != 0)) {
    return;
  }
  const c10::ScalarType type = poisoned ? tensor.scalar_type() : at::kByte;
  const c10::impl::ForceDispatchKeyGuard unseen_by_modes(
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect), aboveBackends());
  at::Tensor whole = tensorOver(tensor.storage(), type);
  whole.fill_(poisoned ? NAN : 0);
}

void copyInto(
    void* target,
    const void* source,
    c10::Device device,
    size_t bytes) {
  if (device.is_cpu()) {
    std::memcpy(target, source, bytes);
  } else {
    const Unseen unseen;
    asTensor(target, device, bytes).copy_(asTensor(source, device, bytes));
  }
}

c10::DataPtr copyBytes(const void* source, c10::Device device, size_t bytes) {
  const size_t alignment = device.is_cuda() ? 256 : 64;
  const size_t padding = reinterpret_cast<uintptr_t>(source) % alignment;
  c10::DataPtr memory = allocateBytes(device, padding + bytes);
  void* target = static_cast<char*>(memory.get()) + padding;
  copyInto(target, source, device, bytes);
  const c10::DeleterFnPtr deleter = memory.get_deleter();
  return {target, memory.release_context(), deleter, device};
}

} // namespace torch::dtr
