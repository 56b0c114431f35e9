// The kernels of calls that we make safe, but never replay.

#include <torch/csrc/dtr/Kernels.h>

#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/Phase.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>
#include <torch/csrc/dtr/output/Log.h>
#include <torch/csrc/dtr/output/Trace.h>

#include <unordered_set>

namespace torch::dtr {
namespace {

// Calls visit(schema's argument, tensor, storage).
template <class Visit>
void forEachArgumentStorage(
    const c10::OperatorHandle& op,
    const Stack& stack,
    const Visit& visit) {
  const auto& arguments = op.schema().arguments();
  const auto values = torch::jit::last(stack, arguments.size());
  for (size_t i = 0; i < arguments.size(); ++i) {
    forEachTensor(values[i], [&](const at::Tensor& tensor) {
      for (c10::StorageImpl* storage : storagesOf(tensor)) {
        visit(arguments[i], tensor, storage);
      }
    });
  }
}

// Operators can be removed, and statistics outlive them.
const std::string& lastingName(const c10::OperatorHandle& op) {
  static auto* names = new std::unordered_set<std::string>();
  return *names->insert(c10::toString(op.operator_name())).first;
}

// The arguments are in memory while `run` runs, and its results are kept.
template <class Run>
void runWithArgumentsHeld(
    const c10::OperatorHandle& op,
    Stack* stack,
    const char* reason,
    const Run& run) {
  if (isBystander()) {
    return run();
  }
  Storages& storages = runtime().storages;
  Hold hold;
  Owner owner = Owner::Nobody;
  std::unordered_set<c10::StorageImpl*> arguments;
  // The kernel takes its arguments off the stack, and the log needs them after.
  std::vector<c10::Storage> retained;
  std::vector<Log::Argument> logged;
  {
    const Lock lock;
    forEachArgumentStorage(
        op, *stack, [&](const auto& argument, const auto&, auto* storage) {
          arguments.insert(storage);
          owner = std::max(owner, storages.ownerOf(storage));
          const bool written =
              argument.alias_info() && argument.alias_info()->isWrite();
          if (written) {
            storages.handOut(storage, Exposure::None);
          }
          if (active_log != nullptr) {
            retained.emplace_back(
                c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
            logged.push_back({storage, /*read=*/true, written});
          }
          hold.add(storage);
          runtime().streams.catchUp(storage->device());
        });
    hold.restore();
    owner = ownerOfResults(owner);
  }
  const Stopwatch stopwatch;
  {
    const FlagGuard unmanaged(thread_state.unmanaged);
    const FlagGuard counted(
        thread_state.allocating_managed,
        thread_state.allocating_managed || owner != Owner::Nobody);
    run();
  }
  if (owner == Owner::Nobody) {
    return;
  }
  const double seconds = stopwatch.seconds();
  const Site caller = callerIfRecording();
  const Lock lock;
  const auto results = torch::jit::last(*stack, op.schema().returns().size());
  if (active_log != nullptr) {
    active_log->call(lastingName(op), seconds, logged, storagesOf(results));
  }
  for (const auto& result : results) {
    forEachTensor(result, [&](const at::Tensor& tensor) {
      if (tensor.defined() && isPlain(tensor) &&
          arguments.count(tensor.storage().unsafeGetStorageImpl()) == 0 &&
          isFresh(tensor.storage())) {
        // Pinned, since the operator may have kept a pointer to it.
        Buffer& buffer =
            storages.watch(tensor.storage(), {owner, Pin::Address});
        buffer.kept_because = reason;
        const std::string& name = lastingName(op);
        runtime().budgets.noteKept(name, reason);
        if (Trace* trace = active_trace) {
          trace->tensor(buffer, name, trace->attribute(caller));
        }
      }
    });
  }
}

void runComposite(const c10::OperatorHandle& op, Stack* stack) {
  op.callBoxedForDispatchKey(
      c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

} // namespace

// An operator from outside ATen may have side effects, or wait for another
// thread.
void runForeign(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    Stack* stack) {
  runWithArgumentsHeld(op, stack, "it is a custom operator", [&] {
    op.redispatchBoxed(keysBelowOurs(keys), stack);
  });
}

// See kRawComposites.
void runRawComposite(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet /*keys*/,
    Stack* stack) {
  runWithArgumentsHeld(op, stack, "it works through raw pointers", [&] {
    runComposite(op, stack);
  });
}

// Collectives do not declare their writes, and go on after they return, as does
// what follows record_stream() and _lazy_clone(). All arguments are handed out.
void runAsynchronous(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    Stack* stack) {
  if (!isBystander()) {
    const Lock lock;
    forEachArgumentStorage(op, *stack, [](auto&, auto&, auto* storage) {
      runtime().storages.handOut(storage, Exposure::None);
    });
  }
  const FlagGuard unmanaged(thread_state.unmanaged);
  op.redispatchBoxed(keysBelowOurs(keys), stack);
}

// See kLengthReaders. The operators inside are recorded as usual.
void runLengthReader(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet /*keys*/,
    Stack* stack) {
  Hold hold;
  if (!isBystander()) {
    const Lock lock;
    forEachArgumentStorage(op, *stack, [&](auto&, auto& tensor, auto* storage) {
      if (!tensor.is_floating_point() && !tensor.is_complex()) {
        hold.add(storage);
      }
    });
    hold.restore();
  }
  const FlagGuard keep_integers(thread_state.keep_integers);
  runComposite(op, stack);
}

// A view, but also how a gradient moves into `.grad`. There it is kept: a
// replay would take the whole backward pass, and its history the old weights.
void runDetach(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    Stack* stack) {
  if (!isBystander() && currentPhase() == Phase::Accumulating) {
    const Lock lock;
    forEachArgumentStorage(op, *stack, [](auto&, auto&, auto* storage) {
      Buffer* buffer = runtime().storages.pin(
          storage, "it is a parameter's gradient", Pin::Value);
      if (buffer != nullptr) {
        buffer->traits.gradient = true;
      }
    });
  }
  op.redispatchBoxed(keysBelowOurs(keys), stack);
}

} // namespace torch::dtr
