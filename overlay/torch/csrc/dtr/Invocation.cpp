// Note [One kernel for every operator]
// ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
// All that sets operators apart is the role of each argument:
//
// - Functional: arguments are read, and each new storage among the results is a
//   value that the recorded call can make again.
// - In place and out=: a write ends the storage's value and begins a new one.
// If
//   the old value is replayable, the write takes over its bytes and it counts
//   as evicted, so relu_ copies nothing. If it is kept and recorded calls read
//   it, it is copied first, and the new value is kept as well: a weight stays a
//   weight. A write that covers the storage needs no old value, which is how
//   factories and dropout masks become replayable.
// - Views touch no memory, and never come here.

#include <torch/csrc/dtr/Kernels.h>

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/dtr/Interception.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/Phase.h>
#include <torch/csrc/dtr/Recipe.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>

namespace torch::dtr {
namespace {

constexpr const char* kSmall = "it is too small to be worth evicting";
constexpr const char* kLengths = "upstream reads it through a raw pointer";
constexpr const char* kStorageObject = "it is used as a storage object";
constexpr const char* kGradient = "it is a parameter's gradient";
constexpr const char* kOptimizerState = "it is an optimizer's state";
constexpr const char* kNotPlain =
    "it involves a sparse, nested, quantized or subclassed tensor";
constexpr const char* kWritesKept = "it writes to a tensor that is kept";
constexpr const char* kWritesTwice = "it writes to one storage twice";
constexpr const char* kReadsShared = "it reads memory that others can write";
constexpr const char* kCrossesDevices = "it moves data between devices";
constexpr const char* kCrossesStreams = "it is used on another stream";

// Identity and aliasing of arguments are looked for among this many.
constexpr size_t kMaxCompared = 16;
constexpr size_t kMaxTableBytes = 1 << 20;
// Shared memory up to this size is copied whatever is computed from it.
constexpr size_t kAlwaysCopied = 4096;

bool coversStorage(const at::Tensor& tensor) {
  return tensor.storage_offset() == 0 &&
      tensor.is_non_overlapping_and_dense() &&
      tensor.numel() * tensor.itemsize() == tensor.storage().nbytes();
}

bool isParameter(const at::Tensor& tensor) {
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return base.requires_grad() && base.is_leaf();
}

class Invocation {
 public:
  Invocation(const Operator& op, c10::DispatchKeySet keys, Stack& stack)
      : op_(op),
        keys_(keys),
        stack_(stack),
        values_(stack.end() - op.argument_count, stack.end()) {}

  // Returns false, with nothing done, if the call concerns no managed tensor.
  bool run() {
    collectOperands();
    if (owner_ == Owner::Nobody && !any_watched_) {
      return false;
    }
    const FlagGuard counted(
        thread_state.allocating_managed,
        thread_state.allocating_managed || owner_ != Owner::Nobody);
    {
      Hold hold;
      holdOperands(hold);
      decideWhetherReplayable();
      try {
        beginWrites();
        execute();
      } catch (...) {
        keep(kWritesKept);
        endWrites();
        throw;
      }
      endWrites();
      if (owner_ != Owner::Nobody) {
        adoptResults();
        record();
      }
    }
    runtime_.dropHistoryIfHeavy();
    if (runtime_.budgets.checking()) {
      runtime_.budgets.evictAll();
    }
    return true;
  }

 private:
  // A storage behind an argument.
  struct Operand {
    // Null unless the argument is plain.
    const at::Tensor* tensor;
    c10::StorageImpl* storage;
    uint32_t position;
    Role role;
    Buffer* buffer = nullptr;
  };

  struct Write {
    size_t operand;
    // The argument may point elsewhere afterwards.
    c10::Storage storage;
    Traits traits;
    // As it was before, since out= resizes.
    std::optional<Geometry> geometry;
  };

  struct Output {
    Buffer* buffer;
    Recipe::Source source;
  };

  void keep(const char* reason) {
    if (why_kept_ == nullptr) {
      why_kept_ = reason;
    }
  }

  void collectOperands() {
    Owner owner = Owner::Nobody;
    uint32_t next_position = 0;
    for (size_t i = 0; i < values_.size(); ++i) {
      if (values_[i].isStorage()) {
        storages_.pin(
            values_[i].toStorage().unsafeGetStorageImpl(), kStorageObject);
      }
      forEachTensor(values_[i], [&](const at::Tensor& tensor) {
        const uint32_t position = next_position++;
        if (!tensor.defined() ||
            tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
          return;
        }
        const bool plain = isPlain(tensor);
        if (!plain) {
          keep(kNotPlain);
        }
        Role role = op_.roleOf(i, values_);
        if (role == Role::Shape && !plain) {
          role = Role::Read;
        }
        for (c10::StorageImpl* storage : storagesOf(tensor)) {
          operands_.push_back(
              {plain ? &tensor : nullptr, storage, position, role});
          any_watched_ |= storages_.find(storage) != nullptr;
          owner = std::max(owner, storages_.ownerOf(storage));
          if (device_.is_cpu()) {
            device_ = storage->device();
          }
        }
      });
    }
    owner_ = ownerOfResults(owner);
  }

  void holdOperands(Hold& hold) {
    for (Operand& operand : operands_) {
      if (operand.role != Role::Shape) {
        operand.buffer = hold.add(operand.storage);
      }
    }
    hold.restore();
    for (const Operand& operand : operands_) {
      const Buffer* buffer = operand.buffer;
      if (buffer == nullptr) {
        continue;
      }
      // A signal handler ran between the replays, and wrote to it or saved it.
      if (buffer->storage() == nullptr) {
        keep(kReadsShared);
      }
      reads_gradient_ |= buffer->traits.gradient;
      // Its memory would go back to its own stream while this one reads it.
      if (buffer->stream && buffer->stream != currentStream(buffer->device())) {
        storages_.pin(operand.storage, kCrossesStreams);
      }
      if (isWrite(operand.role)) {
        runtime_.dropHistoryIfHeavy(buffer);
      }
    }
    reads_gradient_ = reads_gradient_ && !c10::GradMode::is_enabled();
  }

  void decideWhetherReplayable() {
    if (owner_ == Owner::Nobody) {
      keep(kLengths);
    }
    if (phase_ == Phase::Accumulating) {
      keep(kGradient);
    }
    keep(op_.whyKept(values_, device_));
    for (Operand& operand : operands_) {
      const c10::Device device = operand.storage->device();
      // Scalars, indices and lengths may come from the host. The source of a
      // copy may not: it could be pinned memory that is about to be reused.
      if (device != device_ &&
          (device.is_cuda() || op_.name == "aten::copy_")) {
        keep(kCrossesDevices);
      }
      if (operand.role == Role::Update || operand.role == Role::Overwrite) {
        decideWrite(operand);
      }
    }
  }

  void decideWrite(Operand& operand) {
    if (operand.tensor == nullptr || operands_.size() > kMaxCompared) {
      operand.role = Role::Update;
      return keep(kWritesKept);
    }
    for (const Operand& other : operands_) {
      if (&other != &operand && other.storage == operand.storage) {
        operand.role = Role::Update;
        if (isWrite(other.role)) {
          keep(kWritesTwice);
        }
      }
    }
    if (operand.storage->nbytes() == 0) {
      operand.role = Role::Overwrite;
    } else if (!coversStorage(*operand.tensor)) {
      operand.role = Role::Update;
    }
    const Buffer* old = operand.buffer;
    if (reads_gradient_) {
      keep(kOptimizerState);
    } else if (
        old != nullptr && old->producer == nullptr &&
        (operand.role == Role::Update || old->traits.pinned ||
         old->traits.owner == Owner::Nobody)) {
      keep(old->bytes < runtime_.budgets.smallBytes() ? kSmall : kWritesKept);
    }
  }

  void beginWrites() {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      Buffer* old = operand.buffer;
      if (!isWrite(operand.role) ||
          (old != nullptr && old->storage() == nullptr)) {
        continue;
      }
      Write write{
          i,
          c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(operand.storage),
          old != nullptr ? old->traits : Traits()};
      if (old != nullptr) {
        storages_.detach(*old);
      } else if (operand.role == Role::Overwrite && isHostTable(operand)) {
        keep(kLengths);
      } else if (operand.role == Role::Overwrite && claimNew(write.storage)) {
        write.traits.owner = owner_;
      } else if (operand.role != Role::Scratch) {
        keep(kWritesKept);
      }
      if (why_kept_ == nullptr) {
        write.geometry.emplace(*operand.tensor);
      }
      writes_.push_back(std::move(write));
    }
  }

  // Upstream's C++ fetches lists of sizes and indices with a copy into a new
  // tensor, and then reads that through a pointer: DDP does, for one.
  bool isHostTable(const Operand& operand) const {
    const at::Tensor& tensor = *operand.tensor;
    return op_.name == "aten::copy_" && tensor.is_cpu() && tensor.dim() == 1 &&
        (tensor.dtype() == at::kInt || tensor.dtype() == at::kLong) &&
        tensor.nbytes() <= kMaxTableBytes;
  }

  // Whether the storage is a factory's, about to get its first contents.
  bool claimNew(const c10::Storage& storage) {
    if (owner_ == Owner::Nobody ||
        storages_.wasHandedOut(storage.unsafeGetStorageImpl())) {
      return false;
    }
    if (storage.nbytes() == 0) {
      return true;
    }
    if (!isFresh(storage) ||
        !storages_.claimRecent(
            storage.data(), currentStream(storage.device()))) {
      return false;
    }
    if (storage.device().is_cpu() && !runtime_.budgets.blockOpen()) {
      // It was allocated as an ordinary tensor, which does not count.
      storage.set_data_ptr_noswap(
          allocateBytes(storage.device(), storage.nbytes()));
    }
    return true;
  }

  void execute() {
    if (op_.random && why_kept_ == nullptr) {
      random_state_ =
          std::make_unique<RandomState>(RandomState::before(values_, device_));
    }
    timed_ = device_.is_cpu() && !runtime_.budgets.deterministic();
    const Stopwatch stopwatch;
    runKernel(op_, keys_, stack_, op_.isBenchmarking(values_, device_));
    if (timed_) {
      // Never zero, which the policy would take for "nobody needs it".
      cost_ = stopwatch.seconds() + 1e-9;
    } else if (why_kept_ != kNotPlain) {
      cost_ = op_.modelCost(values_, results(), device_);
    }
    runtime_.graph.advance(cost_);
    runtime_.budgets.noteCall(cost_);
  }

  void endWrites() {
    for (Write& write : writes_) {
      const Operand& operand = operands_[write.operand];
      if (write.traits.owner == Owner::Nobody || !isFresh(write.storage)) {
        continue;
      }
      // out= may have shrunk the tensor, and left old bytes behind it.
      if (operand.role == Role::Overwrite && write.geometry &&
          write.geometry->storage_bytes > 0 &&
          !coversStorage(*operand.tensor)) {
        keep(kWritesKept);
      }
      write.traits.owner = std::max(write.traits.owner, owner_);
      Buffer& buffer = watchResult(write.storage, write.traits);
      if (operand.role == Role::Scratch) {
        buffer.kept_because = "it is a running statistic";
      } else {
        addOutput(buffer, operand.tensor, {true, uint32_t(write.operand)});
      }
    }
  }

  void adoptResults() {
    uint32_t next_position = 0;
    for (const c10::IValue& result : results()) {
      forEachTensor(result, [&](const at::Tensor& tensor) {
        const uint32_t position = next_position++;
        if (!tensor.defined()) {
          return;
        }
        if (!isPlain(tensor)) {
          return pinCaptured(tensor);
        }
        const c10::Storage& storage = tensor.storage();
        const auto is_same = [&](const Operand& operand) {
          return operand.storage == storage.unsafeGetStorageImpl();
        };
        if (isFresh(storage) &&
            std::none_of(operands_.begin(), operands_.end(), is_same)) {
          Buffer& buffer =
              watchResult(storage, {owner_, /*pinned=*/false, reads_gradient_});
          addOutput(buffer, &tensor, {false, position});
        }
      });
    }
  }

  // Nested and quantized tensors hold on to sizes and scales, and read them
  // raw.
  void pinCaptured(const at::Tensor& result) {
    if (result.is_nested() || result.is_quantized()) {
      for (const Operand& operand : operands_) {
        storages_.pin(operand.storage, kNotPlain);
      }
    }
  }

  Buffer& watchResult(const c10::Storage& storage, Traits traits) {
    traits.pinned |= phase_ == Phase::Accumulating;
    traits.gradient |= phase_ == Phase::Accumulating;
    Buffer& buffer = storages_.watch(storage, traits);
    buffer.stream = currentStream(buffer.device());
    buffer.kept_because = why_kept_;
    return buffer;
  }

  void
  addOutput(Buffer& buffer, const at::Tensor* tensor, Recipe::Source from) {
    if (buffer.bytes < runtime_.budgets.smallBytes()) {
      buffer.kept_because = kSmall;
    } else if (buffer.device() != device_) {
      // Such as randn_like(x, device=...), whose generator we did not save.
      buffer.kept_because = kCrossesDevices;
    } else if (
        (op_.keeps_integers || thread_state.keep_integers) &&
        tensor != nullptr &&
        c10::isIntegralType(tensor->scalar_type(), false)) {
      buffer.kept_because = kLengths;
    } else {
      outputs_.push_back({&buffer, from});
    }
  }

  void record() {
    if (outputs_.empty()) {
      return;
    }
    size_t output_bytes = 0;
    for (const Output& output : outputs_) {
      output_bytes += output.buffer->bytes;
    }
    if (why_kept_ == nullptr && !canSaveInputs(output_bytes)) {
      keep(kReadsShared);
    }
    if (why_kept_ == nullptr) {
      try {
        return recordRecipe();
      } catch (const c10::OutOfMemoryError&) {
        // No room for a copy of shared memory. The call itself has succeeded.
        keep(kReadsShared);
      }
    }
    for (const Output& output : outputs_) {
      output.buffer->kept_because = why_kept_;
    }
    runtime_.budgets.noteKept(op_.name, why_kept_);
  }

  bool needsInput(const Operand& operand) const {
    return operand.role == Role::Update ||
        (operand.role == Role::Read && operand.storage->nbytes() > 0);
  }

  // Whether it can change without our knowing. A parameter's pointer is taken
  // all the time, to save it or to compare it, and is not held against it.
  bool isVolatile(const Operand& operand) const {
    const Exposure exposure = storages_.exposureOf(operand.storage);
    return exposure == Exposure::Shared ||
        (exposure == Exposure::Pointer && !isParameter(*operand.tensor)) ||
        (storages_.find(operand.storage) == nullptr &&
         !Buffer::canWatch(*operand.storage));
  }

  // Volatile inputs must be copied, which pays only if the results are larger.
  bool canSaveInputs(size_t output_bytes) const {
    size_t to_copy = 0;
    for (const Operand& operand : operands_) {
      if (!needsInput(operand)) {
        continue;
      }
      if (const Buffer* buffer = operand.buffer) {
        // It shares a storage with a running statistic, and is gone.
        if (!buffer->resident && buffer->producer == nullptr) {
          return false;
        }
      } else if (isVolatile(operand)) {
        to_copy += operand.storage->nbytes();
      }
    }
    return to_copy <= std::max(output_bytes, kAlwaysCopied);
  }

  Value& saveInput(const Operand& operand) {
    if (operand.buffer != nullptr) {
      return *operand.buffer;
    }
    const c10::Storage& storage = operand.tensor->storage();
    if (isVolatile(operand)) {
      return runtime_.graph.add(
          std::make_unique<Buffer>(
              copyBytes(storage.data(), storage.device(), storage.nbytes()),
              storage.nbytes()));
    }
    Buffer* watched = storages_.find(operand.storage);
    return watched != nullptr
        ? *watched
        : storages_.watch(
              storage, {storages_.ownerOf(operand.storage), /*pinned=*/true});
  }

  void recordRecipe() {
    std::vector<Value*> inputs;
    // A copy belongs to no storage, and lives for as long as it has uses.
    const auto release_copies = c10::make_scope_exit([&] {
      for (Value* input : inputs) {
        if (input->live && static_cast<Buffer*>(input)->storage() == nullptr) {
          runtime_.graph.release(*input);
        }
      }
    });
    std::vector<Recipe::Argument> arguments;
    arguments.reserve(operands_.size());
    inputs.reserve(operands_.size());
    auto write = writes_.begin();
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Operand& operand = operands_[i];
      const bool written = write != writes_.end() && write->operand == i;
      arguments.push_back(
          {written ? *(write++)->geometry : Geometry(*operand.tensor),
           operand.position,
           operand.role});
      for (size_t j = 0; j < std::min(i, kMaxCompared); ++j) {
        if (operands_[j].tensor->is_same(*operand.tensor)) {
          arguments.back().same_as = j;
        }
      }
      if (needsInput(operand)) {
        arguments.back().input = inputs.size();
        inputs.push_back(&saveInput(operand));
      }
    }

    auto recipe = std::make_unique<Recipe>(
        op_, keys_, values_, std::move(arguments), device_);
    recipe->cost = cost_;
    recipe->timed = timed_;
    recipe->backward = phase_ != Phase::Forward;
    recipe->random_state = std::move(random_state_);
    std::vector<Value*> outputs;
    for (const Output& output : outputs_) {
      outputs.push_back(output.buffer);
      recipe->sources.push_back(output.source);
    }
    runtime_.graph.record(std::move(recipe), inputs, std::move(outputs));
  }

  c10::ArrayRef<c10::IValue> results() const {
    return torch::jit::last(stack_, op_.result_count);
  }

  Runtime& runtime_ = runtime();
  Storages& storages_ = runtime_.storages;
  const Operator& op_;
  const c10::DispatchKeySet keys_;
  Stack& stack_;
  // The arguments, which the kernel pops from the stack.
  const c10::SmallVector<c10::IValue, 10> values_;

  c10::SmallVector<Operand, 6> operands_;
  c10::SmallVector<Write, 2> writes_;
  c10::SmallVector<Output, 3> outputs_;
  c10::Device device_ = c10::kCPU;
  const Phase phase_ = currentPhase();
  Owner owner_ = Owner::Nobody;
  bool any_watched_ = false;
  bool reads_gradient_ = false;
  // Null for as long as the call can be replayed.
  const char* why_kept_ = nullptr;
  std::unique_ptr<RandomState> random_state_;
  double cost_ = 0;
  bool timed_ = false;
};

} // namespace

void runAten(const Operator& op, c10::DispatchKeySet keys, Stack& stack) {
  if (isBystander()) {
    return op.handle.redispatchBoxed(keysBelowOurs(keys), &stack);
  }
  {
    const Lock lock;
    interceptNewOperators();
    if (Invocation(op, keys, stack).run()) {
      return;
    }
  }
  runKernel(op, keys, stack, /*benchmarking=*/false);
}

} // namespace torch::dtr
