#include <torch/csrc/dtr/dispatch/Invocation.h>

#include <ATen/Context.h>
#include <c10/core/GradMode.h>

namespace torch::dtr {
namespace {

constexpr size_t kMaxTableBytes = 1 << 20;

bool coversStorage(const at::Tensor& tensor) {
  return tensor.storage_offset() == 0 &&
      tensor.is_non_overlapping_and_dense() &&
      tensor.numel() * tensor.itemsize() == tensor.storage().nbytes();
}

} // namespace

void Invocation::run() {
  runtime_.observers.tell(&Observer::check);
  runtime_.observers.tell(&Observer::calling, op_.name, caller_);
  runtime_.fingerprints.poll(/*wait=*/false);
  runtime_.settleIfDue();
  if (extras_.first != nullptr) {
    stack_.front() = *extras_.first;
  }
  collectOperands();
  clearBlanks();
  op_.opaque ? heedVerdict() : planRows();
  {
    Hold hold(storages_);
    holdOperands(hold);
    findOwner();
    followStreams();
    Enclosure* enclosure = thread_state.enclosure;
    if (enclosure != nullptr) {
      enterEnclosure(*enclosure);
    }
    const bool ours =
        (owner_ != Owner::Nobody || any_watched_) && !poisonsNewMemory();
    ours ? runManaged() : void(runKernel(op_, keys_, stack_));
    if (enclosure != nullptr) {
      leaveEnclosure(*enclosure);
    }
    if (!ours) {
      return;
    }
  }
  row_pass_.reset();
  if (device_.is_cuda() && thread_state.enclosure == nullptr) {
    runtime_.evictor.tend(poolOf(device_));
  }
  runtime_.history.dropIfHeavy();
  if (runtime_.limits.checking()) {
    runtime_.evictor.evictAll();
  }
  if (runtime_.audited) {
    runtime_.graph.checkInvariants();
  }
}

void Invocation::runManaged() {
  const FlagGuard counted(
      thread_state.allocating_managed,
      thread_state.allocating_managed || owner_ != Owner::Nobody);
  inspectBuffers();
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
    advance();
  }
  report();
}

// With deterministic algorithms, `empty` fills its result with NaN or the like.
// That is no more a value than what it hides, and its maker is about to write
// through a pointer, as torch.tensor() does.
bool Invocation::poisonsNewMemory() {
  const at::Context& context = at::globalContext();
  return context.deterministicAlgorithms() &&
      context.deterministicFillUninitializedMemory() && !any_watched_ &&
      op_.poisons && operands_.size() == 1 &&
      storages_.isFirstFill(addressOf(operands_[0].storage));
}

void Invocation::collectOperands() {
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
        if (device_.is_cpu()) {
          device_ = storage->device();
        }
      }
    });
  }
}

// Note [Blank tensors]
// ~~~~~~~~~~~~~~~~~~~~
// A tensor from `empty` has no recipe, and so a write to a part of it would
// have none. But if nothing has touched it yet, its contents are ours to
// choose. We fill it first, with an operator like any other.
void Invocation::clearBlanks() {
  for (const Operand& operand : operands_) {
    if (!isWrite(operand.role) || operand.tensor == nullptr ||
        (operand.role == Role::Overwrite && coversStorage(*operand.tensor))) {
      continue;
    }
    const Buffer* buffer = storages_.find(operand.storage);
    // A result of out= may be resized instead, which the fill would not help.
    if (buffer != nullptr && buffer->blank && operand.tensor->numel() > 0 &&
        buffer->bytes >= runtime_.limits.smallBytes()) {
      fillBlank(*operand.tensor);
    }
  }
}

void Invocation::holdOperands(Hold& hold) {
  for (const Operand& operand : operands_) {
    const Buffer* old =
        isWrite(operand.role) ? storages_.find(operand.storage) : nullptr;
    if (old != nullptr) {
      runtime_.history.dropIfHeavy(old);
    }
    hold.want(
        operand.role != Role::Shape ? operand.storage : nullptr,
        isWrite(operand.role));
    if (operand.by_rows) {
      hold.leaveEvicted();
    }
  }
  if (op_.draws(values_) && !operands_.empty()) {
    generator_ = RandomState::generatorOf(values_, device_);
    hold.want(generator_.unsafeGetGeneratorImpl(), /*write=*/true);
  }
  hold.take();
  for (size_t i = 0; i < operands_.size(); ++i) {
    operands_[i].buffer = hold[i];
  }
  // It may wait for another thread.
  if (op_.opaque) {
    hold.endTurn();
  }
}

void Invocation::findOwner() {
  Owner owner = Owner::Nobody;
  bool differentiated = false;
  for (const Operand& operand : operands_) {
    any_watched_ |= operand.buffer != nullptr;
    owner = std::max(
        owner,
        operand.buffer != nullptr ? operand.buffer->traits.owner
                                  : storages_.ownerOf(operand.storage));
    differentiated |= !runtime_.limits.awaits_backward &&
        operand.tensor != nullptr && isDifferentiated(op_.opaque) &&
        isParameter(*operand.tensor);
  }
  owner_ = ownerOfResults(runtime_.limits, owner);
  if (differentiated && owner_ != Owner::Nobody) {
    runtime_.beginStep(poolOf(device_));
  }
}

// See Note [Streams].
void Invocation::followStreams() {
  if (!device_.is_cuda()) {
    return;
  }
  Streams& streams = runtime_.streams;
  bool differentiated = false;
  for (const Operand& operand : operands_) {
    streams.catchUp(operand.storage->device());
    differentiated |= operand.tensor && operand.tensor->requires_grad();
  }
  if (differentiated && isDifferentiated(op_.opaque)) {
    streams.noteDifferentiated(device_);
  }
  // Autograd gives such a gradient to recordStream() without an operator.
  if (streams.gradientsCross() && runningAutogradNode()) {
    keep(kCrossesStreams);
  }
}

void Invocation::inspectBuffers() {
  for (const Operand& operand : operands_) {
    Buffer* buffer = operand.buffer;
    if (buffer == nullptr) {
      continue;
    }
    reads_gradient_ |= buffer->traits.gradient ||
        buffer->traits.purpose == Purpose::OptimizerState;
    if (buffer->traits.taint != nullptr && phase_ == Phase::Backward) {
      keep(taint_ = buffer->traits.taint);
    }
    if (isWrite(operand.role) &&
        buffer->stream != currentStream(buffer->device())) {
      storages_.keep(*buffer, kCrossesStreams);
    }
  }
  reads_gradient_ = reads_gradient_ && !c10::GradMode::is_enabled();
}

void Invocation::decideWhetherReplayable() {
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
    if (device != device_ && (device.is_cuda() || op_.copies)) {
      keep(kCrossesDevices);
    }
    if (operand.role == Role::Update || operand.role == Role::Overwrite) {
      decideWrite(operand);
    }
  }
}

void Invocation::decideWrite(Operand& operand) {
  if (operand.tensor == nullptr ||
      (operands_.size() > kMaxCompared && !op_.launch)) {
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
      old != nullptr && old->kept() &&
      (operand.role == Role::Update || old->traits.pin != Pin::None ||
       old->traits.owner == Owner::Nobody)) {
    keep(old->bytes < runtime_.limits.smallBytes() ? kSmall : kWritesKept);
  }
}

void Invocation::beginWrites() {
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
      write.traits.mem_pool = currentMemPool();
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
bool Invocation::isHostTable(const Operand& operand) const {
  const at::Tensor& tensor = *operand.tensor;
  return op_.copies && tensor.is_cpu() && tensor.dim() == 1 &&
      (tensor.dtype() == at::kInt || tensor.dtype() == at::kLong) &&
      tensor.nbytes() <= kMaxTableBytes;
}

MemPoolId Invocation::currentMemPool() const {
  return runtime_.allocators.of(poolOf(device_)).currentMemPool(device_);
}

// Whether the storage is a factory's, about to get its first contents.
bool Invocation::claimNew(const c10::Storage& storage) {
  if (owner_ == Owner::Nobody ||
      storages_.wasHandedOut(storage.unsafeGetStorageImpl())) {
    return false;
  }
  if (storage.nbytes() == 0) {
    return true;
  }
  if (!storages_.isFresh(storage) ||
      !storages_.claimRecent(storage.data(), currentStream(storage.device()))) {
    return false;
  }
  if (storage.device().is_cpu() && !runtime_.limits.blockOpen()) {
    // It was allocated as an ordinary tensor, which does not count.
    storage.set_data_ptr_noswap(
        allocateBytes(storage.device(), storage.nbytes()));
  }
  return true;
}

void Invocation::execute() {
  Reads reads{};
  if (why_kept_ == nullptr) {
    // Those of the thread cannot change meanwhile, and can wait for the recipe.
    reads = op_.reads(values_);
    if (reads.default_dtype || reads.backend_flags || reads.attention_flags) {
      settings_ = captureSettings();
    }
    if (generator_.defined()) {
      random_state_ = std::make_unique<RandomState>(generator_);
    }
  }
  timed_ = device_.is_cpu() && !runtime_.limits.deterministic();
  if (op_.opaque) {
    runOpaque();
  } else if (row_pass_ != nullptr) {
    runByRows();
  } else {
    const Stopwatch stopwatch;
    workspaces_ = runKernel(op_, keys_, stack_);
    cost_ = timed_ ? stopwatch.seconds() : 0;
  }
  if (!timed_ && why_kept_ != kNotPlain) {
    cost_ += op_.modelCost(values_, results(), device_);
  }
  if (settings_ != nullptr && !processHas(*settings_, reads)) {
    keep(kSettingsChanged);
  }
}

void Invocation::endWrites() {
  // Another thread may have ended the block while the kernel ran.
  const Limits& limits = runtime_.limits;
  const auto expire = [&](Owner& owner) {
    if (owner == Owner::Block && !limits.blockOpen() && !limits.lingering()) {
      owner = Owner::Nobody;
    }
  };
  expire(owner_);
  for (Write& write : writes_) {
    expire(write.traits.owner);
    const Operand& operand = operands_[write.operand];
    if (write.traits.owner == Owner::Nobody ||
        !storages_.isFresh(write.storage)) {
      continue;
    }
    // out= may have shrunk the tensor, and left old bytes behind it.
    if (operand.role == Role::Overwrite && write.geometry &&
        write.geometry->storage_bytes > 0 && !coversStorage(*operand.tensor)) {
      keep(kWritesKept);
    }
    write.traits.owner = std::max(write.traits.owner, owner_);
    if (reads_gradient_ && !write.traits.gradient &&
        write.traits.purpose == Purpose::Unknown) {
      write.traits.purpose =
          operand.tensor != nullptr && isParameter(*operand.tensor)
          ? Purpose::Weight
          : Purpose::OptimizerState;
    }
    Buffer& buffer = watchResult(write.storage, write.traits);
    if (operand.role == Role::Scratch) {
      buffer.kept_because = "it is a running statistic";
    } else {
      addOutput(buffer, operand.tensor, {true, uint32_t(write.operand)});
    }
  }
}

bool Invocation::isOperand(const c10::StorageImpl* storage) {
  for (const at::Tensor& tensor : extras_.own) {
    if (tensor.has_storage() &&
        tensor.storage().unsafeGetStorageImpl() == storage) {
      return true;
    }
  }
  if (operands_.size() > kMaxCompared) {
    if (operand_storages_ == nullptr) {
      operand_storages_ = std::make_unique<StorageSet>();
      for (const Operand& operand : operands_) {
        operand_storages_->insert(operand.storage);
      }
    }
    return operand_storages_->count(storage) > 0;
  }
  return std::any_of(
      operands_.begin(), operands_.end(), [&](const Operand& operand) {
        return operand.storage == storage;
      });
}

void Invocation::adoptResults() {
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
      if (storages_.isFresh(storage) &&
          !isOperand(storage.unsafeGetStorageImpl())) {
        // Code with state of its own may have kept a pointer to it.
        const Pin pin = doubted_ && why_kept_ ? Pin::Address : Pin::None;
        const Traits traits{owner_, pin, reads_gradient_, currentMemPool()};
        addOutput(watchResult(storage, traits), &tensor, {false, position});
      }
    });
  }
}

// Nested and quantized tensors hold on to sizes and scales, and read them
// raw.
void Invocation::pinCaptured(const at::Tensor& result) {
  if (result.is_nested() || result.is_quantized()) {
    for (const Operand& operand : operands_) {
      storages_.pin(operand.storage, kNotPlain);
    }
  }
}

Buffer& Invocation::watchResult(const c10::Storage& storage, Traits traits) {
  if (phase_ == Phase::Accumulating) {
    traits.pin = std::max(traits.pin, Pin::Value);
    traits.gradient = true;
  }
  const bool taints =
      extras_.why_kept != nullptr || (why_kept_ == kRaces && device_.is_cuda());
  traits.taint = phase_ == Phase::Backward && taints ? why_kept_ : taint_;
  Buffer& buffer = storages_.watch(storage, traits);
  buffer.kept_because = why_kept_;
  buffer.blank = op_.makes_blanks && writes_.empty();
  made_.push_back(&buffer);
  return buffer;
}

void Invocation::addOutput(
    Buffer& buffer,
    const at::Tensor* tensor,
    Recipe::Source from) {
  if (buffer.bytes < runtime_.limits.smallBytes()) {
    buffer.kept_because = kSmall;
  } else if (buffer.device() != device_) {
    // Such as randn_like(x, device=...), whose generator we did not save.
    buffer.kept_because = kCrossesDevices;
    reported_reason_ = kCrossesDevices;
  } else if (
      (op_.keeps_integers || thread_state.keep_integers) && tensor != nullptr &&
      c10::isIntegralType(tensor->scalar_type(), false)) {
    buffer.kept_because = kLengths;
    reported_reason_ = kLengths;
  } else {
    // Later results are often workspaces, or padded.
    buffer.comparable = tensor != nullptr &&
        (from.written || from.index == 0) && !op_.leaves_gaps &&
        coversStorage(*tensor);
    if (doubted_ && (tensor == nullptr || !coversStorage(*tensor))) {
      reported_reason_ = buffer.kept_because = kHasGaps;
    } else {
      buffer.comparable |= doubted_;
      outputs_.push_back({&buffer, from});
    }
  }
}

c10::ArrayRef<c10::IValue> Invocation::results() const {
  return torch::jit::last(stack_, op_.result_count);
}

void watchBlank(Runtime& runtime, const at::Tensor& tensor) {
  const Lock lock;
  const Owner owner = ownerOfResults(runtime.limits, Owner::Nobody);
  if (!runtime.limits.blockOpen() || owner == Owner::Nobody ||
      !isPlain(tensor)) {
    return;
  }
  Storages& storages = runtime.storages;
  const c10::Storage& storage = tensor.storage();
  const c10::Device device = storage.device();
  if (storage.nbytes() >= runtime.limits.smallBytes() &&
      !storages.wasHandedOut(storage.unsafeGetStorageImpl()) &&
      storages.isFresh(storage) &&
      storages.claimRecent(storage.data(), currentStream(device))) {
    Traits traits{owner};
    traits.mem_pool =
        runtime.allocators.of(poolOf(device)).currentMemPool(device);
    Buffer& buffer = storages.watch(storage, traits);
    buffer.kept_because = kUninitialized;
    buffer.blank = true;
  }
}

void runOperator(
    Runtime& runtime,
    const Operator& op,
    c10::DispatchKeySet keys,
    Stack& stack,
    const Extras& extras) {
  if (isBystander(runtime)) {
    return op.run(keysBelowOurs(keys), stack);
  }
  const Site caller = runtime.observers.caller();
  const Lock lock;
  runtime.intercept(runtime.active());
  if (!runIfTrivial(runtime, op, keys, stack)) {
    Invocation(runtime, op, keys, stack, caller, extras).run();
  }
}

} // namespace torch::dtr
