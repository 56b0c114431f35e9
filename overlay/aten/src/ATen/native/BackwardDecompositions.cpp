// Note [Who sees a backward operator whole]
// ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
// The fork's patches turn some backward formulas into single calls. Whatever
// implements operators one by one has rules for the steps of those formulas and
// none for the whole: a tensor subclass such as DTensor, vmap, named tensors.
// So for them the operator decomposes, above autograd, as in stock PyTorch.
// Plain tensors get the single call, under a TorchDispatchMode too.

#define TORCH_ASSERT_ONLY_METHOD_OPERATORS
#include <ATen/core/PythonFallbackKernel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace at::native {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

void decompose(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack);
}

// The keys of the arguments alone, without those that a mode sets.
DispatchKeySet keysOf(c10::ArrayRef<c10::IValue> arguments) {
  DispatchKeySet keys;
  for (const c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      keys = keys | argument.toTensor().key_set();
    } else if (argument.isTensorList()) {
      keys = keys | keysOf(argument.toListRef());
    }
  }
  return keys;
}

void decomposeForSubclasses(
    const c10::OperatorHandle& op,
    DispatchKeySet keys,
    torch::jit::Stack* stack) {
  const DispatchKeySet own =
      keysOf(torch::jit::last(*stack, op.schema().arguments().size()));
  // Jagged tensors have a rule for value_selecting_reduction_backward.
  if (own.has(DispatchKey::Python) && !own.has(DispatchKey::NestedTensor)) {
    decompose(op, stack);
    return;
  }
  // Do the job of the fallback whose place this kernel takes.
  const at::impl::MaybeSetTLSOnEntryGuard guard;
  constexpr DispatchKeySet below(
      DispatchKeySet::FULL_AFTER, DispatchKey::PythonTLSSnapshot);
  op.redispatchBoxed(keys & below, stack);
}

using Names = std::initializer_list<const char*>;

template <auto kernel>
void registerFor(torch::Library& library, Names names) {
  for (const char* name : names) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<kernel>());
  }
}

const Names kOperators = {
    "cummaxmin_backward",
    "split_backward",
    "split_with_sizes_backward",
    "trace_backward",
    "value_selecting_reduction_backward"};

TORCH_LIBRARY_IMPL(aten, PythonTLSSnapshot, m) {
  registerFor<&decomposeForSubclasses>(m, kOperators);
}

#if __has_include(<ATen/NamedTensorUtils.h>) // gone from PyTorch 2.13
TORCH_LIBRARY_IMPL(aten, Named, m) {
  registerFor<&decompose>(m, kOperators);
}
#endif

// All of torch.func. Upstream does the same for trace_backward already.
TORCH_LIBRARY_IMPL(aten, FuncTorchDynamicLayerFrontMode, m) {
  registerFor<&decompose>(
      m,
      {"cummaxmin_backward",
       "split_backward",
       "split_with_sizes_backward",
       "value_selecting_reduction_backward"});
}

// The vmap of is_grads_batched. Its fallback cannot loop over a tensor list.
TORCH_LIBRARY_IMPL(aten, Batched, m) {
  registerFor<&decompose>(m, {"split_backward", "split_with_sizes_backward"});
}

} // namespace
} // namespace at::native
