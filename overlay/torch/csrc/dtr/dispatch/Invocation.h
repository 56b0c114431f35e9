#pragma once

// Note [One kernel for every operator]
// ~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~~
// All that sets operators apart is the role of each argument:
//
// - Functional: arguments are read, and each new storage among the results is a
//   value that the recorded call can make again.
// - In place and out=: a write ends the storage's value and begins a new one.
//   If the old value is replayable, the write takes over its bytes and it
//   counts as evicted, so relu_ copies nothing. If it is kept and recorded
//   calls read it, it is copied first, and the new value is kept as well: a
//   weight stays a weight. A write that covers the storage needs no old value,
//   which is how factories and dropout masks become replayable.
// - Views touch no memory, and never come here.

#include <torch/csrc/dtr/dispatch/Kernels.h>
#include <torch/csrc/dtr/runtime/RowPass.h>

namespace torch::dtr {

constexpr const char* kSmall = "it is too small to be worth evicting";
constexpr const char* kLengths = "upstream reads it through a raw pointer";
constexpr const char* kStorageObject = "it is used as a storage object";
constexpr const char* kOptimizerState = "it is an optimizer's state";
inline constexpr char kNotPlain[] =
    "it involves a sparse, nested, quantized or subclassed tensor";
constexpr const char* kWritesKept = "it writes to a tensor that is kept";
constexpr const char* kWritesTwice = "it writes to one storage twice";
constexpr const char* kReadsShared = "it reads memory that others can write";
constexpr const char* kSettingsChanged = "a setting changed while it ran";
constexpr const char* kHasGaps =
    "its result has gaps, so no replay can be checked";
constexpr const char* kUntried = "there was no room to try its replay";
constexpr const char* kCrossesDevices = "it moves data between devices";

inline bool isParameter(const at::Tensor& tensor) {
  const at::TensorBase& base = tensor.is_view() ? tensor._base() : tensor;
  return base.requires_grad() && base.is_leaf();
}

// Opaque code is often the forward of an autograd.Function, which runs with the
// gradients of both directions off.
inline bool isDifferentiated(bool opaque) {
  const c10::AutogradState& state = c10::AutogradState::get_tls_state();
  return state.get_grad_mode() ||
      (opaque && !state.get_fw_grad_mode() && !state.get_inference_mode() &&
       currentPhase() == Phase::Forward);
}

// Identity and aliasing of arguments are looked for among this many.
constexpr size_t kMaxCompared = 16;

// One call of an operator.
class Invocation {
 public:
  Invocation(
      Runtime& runtime,
      const Operator& op,
      c10::DispatchKeySet keys,
      Stack& stack,
      Site caller,
      const Extras& extras)
      : runtime_(runtime),
        op_(op),
        keys_(keys),
        stack_(stack),
        values_(stack.end() - op.argument_count, stack.end()),
        caller_(caller),
        extras_(extras),
        why_kept_(extras.why_kept) {}

  void run();

 private:
  // A storage behind an argument.
  struct Operand {
    // Null unless the argument is plain.
    const at::Tensor* tensor;
    c10::StorageImpl* storage;
    uint32_t position;
    Role role;
    Buffer* buffer = nullptr;
    // It is read block by block, and may stay evicted.
    bool by_rows = false;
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

  // Running it: Invocation.cpp.
  bool poisonsNewMemory();
  void collectOperands();
  void clearBlanks();
  void holdOperands(Hold& hold);
  void findOwner();
  void followStreams();
  void inspectBuffers();
  void runManaged();
  void decideWhetherReplayable();
  void decideWrite(Operand& operand);
  void beginWrites();
  bool isHostTable(const Operand& operand) const;
  MemPoolId currentMemPool() const;
  bool claimNew(const c10::Storage& storage);
  void execute();
  void endWrites();
  bool isOperand(const c10::StorageImpl* storage);
  void adoptResults();
  void pinCaptured(const at::Tensor& result);
  Buffer& watchResult(const c10::Storage& storage, Traits traits);
  void addOutput(Buffer& buffer, const at::Tensor* tensor, Recipe::Source from);
  c10::ArrayRef<c10::IValue> results() const;

  // Writing down what ran: InvocationRecord.cpp.
  void record();
  bool needsInput(const Operand& operand) const;
  bool isVolatile(const Operand& operand) const;
  bool canSaveInputs(size_t output_bytes) const;
  Value& saveInput(const Operand& operand);
  void recordRecipe();
  uint32_t signature() const;
  void advance();
  void report() const;

  // Opaque calls: InvocationOpaque.cpp.
  void enterEnclosure(Enclosure& enclosure);
  void leaveEnclosure(Enclosure& enclosure);
  void heedVerdict();
  std::vector<uint64_t> digestArguments() const;
  void noteWrites(const std::vector<uint64_t>& before);
  void runOpaque();
  void tryRecipe();

  // Calls by blocks of rows: InvocationRows.cpp.
  void planRows();
  const at::Tensor& firstMatrix() const;
  void runByRows();
  void keepRowVectors();

  Runtime& runtime_;
  Storages& storages_ = runtime_.storages;
  const Operator& op_;
  const c10::DispatchKeySet keys_;
  Stack& stack_;
  // The arguments, which the kernel pops from the stack.
  const c10::SmallVector<c10::IValue, 10> values_;
  const Site caller_;
  const Extras& extras_;

  c10::SmallVector<Operand, 6> operands_;
  // Made on demand, for a call with many.
  using StorageSet = ska::flat_hash_set<const c10::StorageImpl*>;
  std::unique_ptr<StorageSet> operand_storages_;
  c10::SmallVector<Write, 2> writes_;
  // The values that it made, and those of them that are worth a recipe.
  c10::SmallVector<Buffer*, 3> made_;
  c10::SmallVector<Output, 3> outputs_;
  c10::Device device_ = c10::kCPU;
  const Phase phase_ = currentPhase();
  Owner owner_ = Owner::Nobody;
  bool any_watched_ = false;
  bool reads_gradient_ = false;
  // Null for as long as the call can be replayed.
  const char* why_kept_;
  // See Traits::taint.
  const char* taint_ = nullptr;
  // Why a result is kept that was worth evicting.
  const char* reported_reason_ = nullptr;
  // Undefined unless the call draws from one.
  at::Generator generator_;
  std::shared_ptr<const Settings> settings_;
  std::unique_ptr<RandomState> random_state_;
  std::unique_ptr<Workspaces> workspaces_;
  std::unique_ptr<at::impl::PythonTorchFunctionTLS> function_modes_;
  std::unique_ptr<RowPass> row_pass_;
  Trials::Verdict* verdict_ = nullptr;
  // Whether code of the user's has run in it.
  bool doubted_ = false;
  Call* recorded_ = nullptr;
  double cost_ = 0;
  bool timed_ = false;
};

} // namespace torch::dtr
