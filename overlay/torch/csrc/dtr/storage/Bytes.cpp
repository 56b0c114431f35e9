// Allocating and copying memory that belongs to no tensor.

#include <torch/csrc/dtr/storage/Buffer.h>

#include <ATen/core/Tensor.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/dtr/support/ThreadState.h>

#include <cstring>

namespace torch::dtr {
namespace {

at::Tensor asTensor(const void* address, c10::Device device, size_t bytes) {
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(
          c10::Storage::use_byte_size_t(),
          bytes,
          c10::DataPtr(const_cast<void*>(address), device)),
      c10::DispatchKeySet(
          c10::computeDispatchKey(at::kByte, at::kStrided, device)),
      caffe2::TypeMeta::Make<uint8_t>());
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(
      {static_cast<int64_t>(bytes)});
  return tensor;
}

} // namespace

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

c10::DataPtr copyBytes(const void* source, c10::Device device, size_t bytes) {
  const size_t alignment = device.is_cuda() ? 256 : 64;
  const size_t padding = reinterpret_cast<uintptr_t>(source) % alignment;
  c10::DataPtr memory = allocateBytes(device, padding + bytes);
  void* target = static_cast<char*>(memory.get()) + padding;
  if (device.is_cpu()) {
    std::memcpy(target, source, bytes);
  } else {
    // Unseen by modes, autograd and ourselves.
    const c10::impl::ForceDispatchKeyGuard backend_only(
        {},
        c10::DispatchKeySet(c10::DispatchKeySet::FULL) -
            c10::DispatchKeySet(
                c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::Python));
    const FlagGuard unseen(thread_state.in_kernel);
    asTensor(target, device, bytes).copy_(asTensor(source, device, bytes));
  }
  const c10::DeleterFnPtr deleter = memory.get_deleter();
  return {target, memory.release_context(), deleter, device};
}

} // namespace torch::dtr
