// Note [The watcher]
// ~~~~~~~~~~~~~~~~~~
// The one part of the double that is built against torch. It tells the rest
// which tensors are in use: see Note [What a launch touches].
//
// DTR's replays and copies start below its own dispatch key, where no mode and
// no RecordFunction sees them. So each operator's entry for CUDA is wrapped, in
// the dispatch table itself. That registers nothing, and DTR finds the same
// kernels as without us. Addresses are read past DTR's tripwires, and no tensor
// is held.

#include "api/Control.h"
#include "card/Operators.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>

#include <mutex>
#include <string_view>
#include <unordered_set>

namespace cuda_double {

// Access is not checked in an explicit instantiation.
auto& dispatchTableOf(c10::OperatorHandle handle);
template <auto definition, auto table>
struct DispatchTableAccess {
  friend auto& dispatchTableOf(c10::OperatorHandle handle) {
    return (handle.*definition)->op.*table;
  }
};
template struct DispatchTableAccess<
    &c10::OperatorHandle::operatorDef_,
    &c10::impl::OperatorEntry::dispatchTable_>;

namespace {

using Uses = std::vector<Operators::Use>;

// From its first element to its last, with any gaps between.
void addTensor(Uses& uses, const at::Tensor& tensor, bool writes) {
  if (!tensor.defined() || !tensor.is_cuda() || !tensor.has_storage() ||
      tensor.is_nested() || tensor.numel() == 0) {
    return;
  }
  const auto* start =
      static_cast<const char*>(tensor.storage()
                                   .unsafeGetStorageImpl()
                                   ->_mutable_data_ptr_no_checks()
                                   .get());
  int64_t elements = 1;
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    elements += (tensor.size(i) - 1) * tensor.stride(i);
  }
  if (start != nullptr) {
    start += tensor.storage_offset() * tensor.itemsize();
    uses.push_back({Range::of(start, elements * tensor.itemsize()), writes});
  }
}

void addValue(Uses& uses, const c10::IValue& value, bool writes) {
  if (value.isTensor()) {
    addTensor(uses, value.toTensor(), writes);
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) {
      addValue(uses, element, writes);
    }
  }
}

Uses usesOf(const c10::FunctionSchema& schema, const c10::Stack& stack) {
  const auto& arguments = schema.arguments();
  const auto values = torch::jit::last(stack, arguments.size());
  // Batch norm updates its running statistics, and its schemas do not say so.
  const auto training = schema.argumentIndexWithName("training");
  const bool is_training =
      training && values[*training].isBool() && values[*training].toBool();
  Uses uses;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::AliasInfo* alias = arguments[i].alias_info();
    addValue(
        uses,
        values[i],
        (alias != nullptr && alias->isWrite()) ||
            (is_training && arguments[i].name().rfind("running_", 0) == 0));
  }
  return uses;
}

class WatchedKernel final : public c10::OperatorKernel {
 public:
  WatchedKernel(c10::KernelFunction kernel, const char* name)
      : kernel_(std::move(kernel)), name_(name) {}

  void operator()(
      const c10::OperatorHandle& op,
      c10::DispatchKeySet keys,
      c10::Stack* stack) {
    Operators& operators = Operators::ofThisThread();
    operators.enter(name_, usesOf(op.schema(), *stack));
    const auto leave = c10::make_scope_exit([&] { operators.leave(); });
    kernel_.callBoxed(op, keys, stack);
  }

 private:
  const c10::KernelFunction kernel_;
  const char* const name_;
};

void watch(const c10::OperatorName& name) {
  static std::mutex mutex;
  // They outlive their operators, in the history of memory.
  static auto* names = new std::unordered_set<std::string>();
  const auto op = c10::Dispatcher::singleton().findSchema(name);
  if (!op) {
    return;
  }
  const std::lock_guard lock(mutex);
  for (const auto key :
       {c10::DispatchKey::CUDA, c10::DispatchKey::QuantizedCUDA}) {
    c10::KernelFunction& entry =
        dispatchTableOf(*op)[c10::getDispatchTableIndexForDispatchKey(key)];
    auto watched = c10::KernelFunction::makeFromBoxedFunctor(
        std::make_unique<WatchedKernel>(
            entry, names->insert(c10::toString(name)).first->c_str()));
    // All watched kernels compare equal.
    if (entry.isValid() && !entry.isFallthrough() &&
        !entry._equalsBoxedAndUnboxed(watched)) {
      entry = std::move(watched);
    }
  }
}

// A custom operator may get a new kernel at any time before it is called.
std::unique_ptr<at::ObserverContext> watchIfCustom(
    const at::RecordFunction& call) {
  if (std::string_view(call.name()).rfind("aten::", 0) != 0) {
    if (const auto name = call.operator_name()) {
      watch(*name);
    }
  }
  return nullptr;
}

} // namespace

extern "C" void double_watch_operators() {
  for (const auto& name : c10::Dispatcher::singleton().getAllOpNames()) {
    watch(name);
  }
  at::addGlobalCallback(
      at::RecordFunctionCallback(&watchIfCustom)
          .scopes({at::RecordScope::FUNCTION}));
}

// Other allocators take each block from the driver, which sees that itself.
extern "C" void double_watch_allocator() {
  namespace caching = c10::cuda::CUDACachingAllocator;
  if (caching::name() != "native") {
    return;
  }
  caching::attachAllocatorTraceTracker([](const auto& entry) {
    const auto address = static_cast<uintptr_t>(entry.addr_);
    const Range block{address, address + entry.size_};
    if (entry.action_ == entry.ALLOC) {
      noteBlockAllocated(block, entry.stream_, entry.device_);
    } else if (entry.action_ == entry.FREE_COMPLETED) {
      noteBlockFreed(block, entry.stream_, entry.device_);
    }
  });
}

} // namespace cuda_double
