#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <vector>

namespace torch::dtr {

inline constexpr char kUninitialized[] = "it leaves memory uninitialized";
constexpr const char* kNotDeterministic = "it is not deterministic";
inline constexpr char kRaces[] = "its threads race, so it is not deterministic";

// Visits the tensors in a value, undefined ones too, in a fixed order.
template <class Visit>
void forEachTensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) {
      forEachTensor(item, visit);
    }
  }
}

// What a call does to the memory of one argument.
enum class Role : uint8_t {
  Read,
  // Looks at its sizes and type alone, as zeros_like does.
  Shape,
  // Writes, and the result depends on what was there.
  Update,
  // Writes every element without reading any.
  Overwrite,
  // Writes, but no result depends on it: running statistics in training. A
  // replay gets a throwaway in its place, so they advance only once.
  Scratch,
};

inline bool isWrite(Role role) {
  return role != Role::Read && role != Role::Shape;
}

// Which settings of the process a call's result may depend on.
struct Reads {
  bool default_dtype;
  bool backend_flags;
  bool attention_flags;
};

// The matrix that a tensor is, with all but its last dimension as one.
struct Rows {
  explicit operator bool() const {
    return count > 0;
  }
  bool operator==(const Rows& other) const {
    return count == other.count && width == other.width;
  }

  int64_t count = 0;
  int64_t width = 0;
};

// Whether the operator is in that list of torch/dtr/operators.ini.
bool isListed(const char* title, const c10::OperatorHandle& handle);

// What we know of an operator. Of ATen's, that is mostly what the schema and
// tags say, and a few lists of what they leave out.
struct Operator {
  using Kernel = std::function<void(c10::DispatchKeySet, torch::jit::Stack&)>;

  explicit Operator(const c10::OperatorHandle& handle);
  // An opaque one, which only reads its arguments.
  Operator(
      std::string name,
      size_t argument_count,
      size_t result_count,
      Kernel kernel,
      bool trusted);
  // One of Inductor's kernels. See Note [Launches].
  Operator(std::string name, std::vector<Role> roles, Kernel kernel);

  // Null if the schema of a custom operator allows it to be an opaque one.
  static const char* whyNeverReplayed(const c10::OperatorHandle& handle);

  static bool isAten(const c10::OperatorHandle& handle);
  // Whether calls must come to us, as opposed to views, which touch no memory,
  // and composites, whose parts do.
  static bool needsKernel(const c10::OperatorHandle& handle);

  void run(c10::DispatchKeySet keys, torch::jit::Stack& stack) const {
    opaque ? kernel_(keys, stack) : handle->redispatchBoxed(keys, &stack);
  }

  // None unless the call gives the same bits for each block of rows. Then its
  // arguments of two dimensions or more are such matrices, and its result too.
  Rows rowsOf(c10::ArrayRef<c10::IValue> arguments) const;
  Role roleOf(size_t argument, c10::ArrayRef<c10::IValue> arguments) const;
  Reads reads(c10::ArrayRef<c10::IValue> arguments) const;
  bool draws(c10::ArrayRef<c10::IValue> arguments) const;
  // Null if a call on this device can be replayed.
  const char* whyKept(c10::ArrayRef<c10::IValue> arguments, c10::Device device)
      const;
  // The time of a call in seconds, from the sizes of its arguments.
  double modelCost(
      c10::ArrayRef<c10::IValue> arguments,
      c10::ArrayRef<c10::IValue> results,
      c10::Device device) const;

  // None for an opaque one.
  const std::optional<c10::OperatorHandle> handle;
  // As in "aten::add.Tensor".
  std::string name;
  size_t name_hash = std::hash<std::string>()(name);
  size_t argument_count;
  size_t result_count;
  // See Note [Opaque calls]. A trusted one is upstream's code, not the user's.
  bool opaque = false;
  bool trusted = true;
  // Its arguments are distinct storages, and it draws from no generator.
  bool launch = false;
  bool random = false;
  // And it neither writes to an argument, nor draws.
  bool pointwise = false;
  std::optional<int> generator_argument;
  // The lists say what these mean.
  bool keeps_integers = false;
  bool convolution = false;
  bool copies = false;
  bool poisons = false;
  bool leaves_gaps = false;
  bool makes_blanks = false;
  bool row_wise = false;
  // So many of the first arguments, if they are vectors, have an entry a row.
  size_t row_arguments = 0;
  // For a product of two matrices, the overload that is given its result.
  std::optional<c10::OperatorHandle> out_variant;

 private:
  enum class Arithmetic : uint8_t {
    None,
    Product,
    Convolution,
    Attention,
    Rnn
  };

  Kernel kernel_;
  std::vector<Role> roles_;
  // The argument that says whether running statistics are written, if any.
  std::optional<int> training_argument_;
  std::optional<int> dropout_argument_;
  bool reads_backend_flags_ = true;
  bool reads_attention_flags_ = false;
  const char* why_kept_ = nullptr;
  bool races_on_cpu_ = false;
  bool races_on_cuda_ = false;
  bool always_races_on_cuda_ = false;
  bool overwrites_matrix_ = false;
  bool races_in_cudnn_ = false;
  Arithmetic arithmetic_ = Arithmetic::None;
};

} // namespace torch::dtr
