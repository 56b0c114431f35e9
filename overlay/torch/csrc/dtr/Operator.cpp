#include <torch/csrc/dtr/Operator.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <c10/core/AutogradState.h>

#include <algorithm>
#include <string_view>

namespace torch::dtr {
namespace {

using Names = std::initializer_list<std::string_view>;

// A name that ends in '*' is a prefix.
bool matches(std::string_view name, Names patterns) {
  return std::any_of(patterns.begin(), patterns.end(), [&](auto pattern) {
    if (pattern.back() != '*') {
      return name == pattern;
    }
    pattern.remove_suffix(1);
    return name.substr(0, pattern.size()) == pattern;
  });
}

std::string baseName(const c10::OperatorHandle& handle) {
  const std::string& name = handle.operator_name().name;
  return name.substr(name.find("::") + 2);
}

// Views whose schema does not say so.
const Names kHiddenViews = {"_unsafe_view", "unsafe_split*"};
// Views, by schema or tag, that may reallocate or that capture their arguments.
const Names kNotOnlyViews = {"resize_*", "set_", "_nested_view_*"};

const Names kFills = {
    "bernoulli_",
    "cauchy_",
    "copy_",
    "exponential_",
    "fill_",
    "geometric_",
    "log_normal_",
    "normal_",
    "random_",
    "uniform_",
    "zero_"};

const Names kShapeCopies = {
    "empty_like",
    "full_like",
    "new_*",
    "ones_like",
    "rand_like",
    "randint_like",
    "randn_like",
    "zeros_like"};

const Names kUninitialized =
    {"empty*", "new_empty*", "resize*", "_resize_output*", "set", "set_"};
const Names kOptimizerSteps = {
    "_foreach_*",
    "_fused_ada*",
    "_fused_sgd*",
    "_amp_*"};
// They keep state in arguments that the schema shows as read-only.
const Names kFusedRnns = {"_cudnn_rnn*", "miopen_rnn*"};
const Names kFusedRnnState = {"dropout_state", "reserve", "weight_arr"};

// Batch norms that leave the running statistics alone.
const Names kBatchNormReaders = {
    "_batch_norm_no_update",
    "_batch_norm_with_update_functional",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training"};

// These may give another answer the second time, which would not agree with
// what was computed from the first: threads race for an element that an index
// names twice, break ties, or add in another order. See
// torch.use_deterministic_algorithms, which cures them.
const Names kRaces = {
    "_index_put_impl*",
    "_unsafe_index_put",
    "_unsafe_masked_index_put*",
    "index_copy*",
    "index_put*",
    "max_unpool*",
    "put*"};
const Names kRacesOnCuda = {
    "_adaptive_avg_pool2d_backward",
    "_adaptive_avg_pool3d_backward",
    "_ctc_loss",
    "_ctc_loss_backward",
    "_cudnn_attention_backward",
    "_cudnn_ctc_loss",
    "_efficient_attention_backward",
    "_embedding_bag_backward",
    "_embedding_bag_dense_backward",
    "_flash_attention_backward",
    "_scaled_dot_product_cudnn_attention_backward",
    "_scaled_dot_product_efficient_attention_backward",
    "_scaled_dot_product_flash_attention_backward",
    "_upsample_bicubic2d_aa_backward",
    "_upsample_bilinear2d_aa_backward",
    "adaptive_avg_pool3d_backward",
    "adaptive_max_pool2d_backward",
    "avg_pool3d_backward",
    "bincount",
    "cudnn_grid_sampler_backward",
    "cumsum*",
    "embedding_dense_backward",
    "fractional_max_pool2d_backward",
    "fractional_max_pool3d_backward",
    "grid_sampler_2d_backward",
    "grid_sampler_3d_backward",
    "histc",
    "index_add*",
    "index_reduce*",
    "kthvalue",
    "max_pool3d_with_indices_backward",
    "median",
    "multinomial",
    "nanmedian",
    "nll_loss2d_forward",
    "reflection_pad1d_backward",
    "reflection_pad2d_backward",
    "reflection_pad3d_backward",
    "replication_pad1d_backward",
    "replication_pad2d_backward",
    "replication_pad3d_backward",
    "scatter*",
    "topk",
    "upsample_bicubic2d_backward",
    "upsample_bilinear2d_backward",
    "upsample_linear1d_backward",
    "upsample_trilinear3d_backward"};
// These race on CUDA even with deterministic algorithms.
const Names kAlwaysRacesOnCuda = {
    "_logcumsumexp",
    "adaptive_max_pool3d_backward",
    "cumprod*",
    "logcumsumexp"};
// On CUDA they work in place on a matrix that is stored by columns.
const Names kMatrixOverwriters = {
    "_linalg_eigvals",
    "linalg_eig",
    "linalg_eigvals"};
// Below this many elements, no CPU kernel among them starts threads.
constexpr int64_t kMinParallelElements = 3000;

bool mayRaceOnCpu(c10::ArrayRef<c10::IValue> arguments) {
  bool indexed = false;
  bool large = false;
  for (const c10::IValue& argument : arguments) {
    forEachTensor(argument, [&](const at::Tensor& tensor) {
      // Not a mask, which names no element twice.
      indexed |= tensor.dtype() == at::kLong || tensor.dtype() == at::kInt;
      large |= tensor.defined() && tensor.numel() >= kMinParallelElements;
    });
  }
  return indexed && large && at::get_num_threads() > 1;
}

bool isCudaMatrixByColumns(const at::Tensor& tensor) {
  return tensor.is_cuda() && tensor.layout() == at::kStrided &&
      tensor.dim() >= 2 && (tensor.stride(-2) == 1 || tensor.size(-2) == 1);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool isWritten(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

bool holdsTensors(const c10::Type& type) {
  const auto parts = type.containedTypes();
  return type.kind() == c10::TypeKind::TensorType ||
      std::any_of(parts.begin(), parts.end(), [](const auto& part) {
           return holdsTensors(*part);
         });
}

bool isView(const c10::OperatorHandle& handle) {
  const std::string name = baseName(handle);
  const c10::FunctionSchema& schema = handle.schema();
  const auto& results = schema.returns();
  const bool declared = handle.hasTag(at::Tag::inplace_view) ||
      (!results.empty() && results[0].alias_info() != nullptr &&
       !results[0].alias_info()->isWrite());
  return (declared && !matches(name, kNotOnlyViews)) ||
      (matches(name, kHiddenViews) && !schema.is_mutable());
}

} // namespace

bool Operator::isAten(const c10::OperatorHandle& handle) {
  return handle.operator_name().getNamespace() == "aten";
}

bool Operator::needsKernel(const c10::OperatorHandle& handle) {
  using c10::DispatchKey;
  const auto has = [&](DispatchKey key) {
    return handle.hasKernelForDispatchKey(key);
  };
  const auto& arguments = handle.schema().arguments();
  const bool takes_tensors =
      std::any_of(arguments.begin(), arguments.end(), [](const auto& argument) {
        return holdsTensors(*argument.type());
      });
  const bool composite = has(DispatchKey::CompositeImplicitAutograd) &&
      !has(DispatchKey::CPU) && !has(DispatchKey::CUDA);
  // An operator with a BackendSelect kernel of its own is a factory, and
  // reaches us as the fill that follows its allocation.
  if (!takes_tensors || has(DispatchKey::BackendSelect)) {
    return false;
  }
  return !composite && !(isAten(handle) && isView(handle));
}

Operator::Operator(const c10::OperatorHandle& handle)
    : handle(handle),
      name(c10::toString(handle.operator_name())),
      argument_count(handle.schema().arguments().size()),
      result_count(handle.schema().returns().size()) {
  const std::string base = baseName(handle);
  const c10::FunctionSchema& schema = handle.schema();
  const bool fused_rnn = matches(base, kFusedRnns);
  const bool copies_shape = matches(base, kShapeCopies);
  const bool updates_statistics = contains(base, "batch_norm") &&
      !contains(base, "backward") && !matches(base, kBatchNormReaders);

  for (const c10::Argument& argument : schema.arguments()) {
    Role role = Role::Read;
    if (updates_statistics && matches(argument.name(), {"running_*"})) {
      role = Role::Scratch;
    } else if (roles_.empty() && copies_shape) {
      role = Role::Shape;
    } else if (argument.is_out() || (roles_.empty() && matches(base, kFills))) {
      role = Role::Overwrite;
    } else if (
        isWritten(argument) ||
        (fused_rnn && matches(argument.name(), kFusedRnnState))) {
      role = Role::Update;
    }
    roles_.push_back(role);
  }
  if (updates_statistics) {
    training_argument_ = schema.argumentIndexWithName("training");
  }

  if (matches(base, kUninitialized)) {
    why_kept_ = "it leaves memory uninitialized";
  } else if (matches(base, kOptimizerSteps) && schema.is_mutable()) {
    why_kept_ = "it updates many tensors at once";
  } else if (fused_rnn) {
    why_kept_ = "cuDNN's recurrent layers keep hidden state";
  } else if (
      handle.hasTag(at::Tag::nondeterministic_bitwise) ||
      base == "linalg_lstsq") {
    why_kept_ = "it is not deterministic";
  }
  random = handle.hasTag(at::Tag::nondeterministic_seeded);
  generator_argument = schema.argumentIndexWithName("generator");
  keeps_integers = base == "_pack_padded_sequence";
  races_on_cpu_ = matches(base, kRaces);
  races_on_cuda_ = races_on_cpu_ || matches(base, kRacesOnCuda);
  always_races_on_cuda_ = matches(base, kAlwaysRacesOnCuda);
  overwrites_matrix_ = matches(base, kMatrixOverwriters);
  arithmetic_ = arithmeticOf(base);
  convolution = arithmetic_ == Arithmetic::Convolution;
  runs_backward_ = contains(base, "backward") || contains(base, "transpose");
  locks_while_allocating = random || matches(base, {"_fft_*"});
}

Operator::Arithmetic Operator::arithmeticOf(const std::string& name) {
  if (matches(
          name,
          {"mm",
           "bmm",
           "addmm*",
           "addbmm*",
           "baddbmm*",
           "_addmm_*",
           "_int_mm"})) {
    return Arithmetic::Product;
  }
  if (contains(name, "convolution")) {
    return Arithmetic::Convolution;
  }
  if (matches(name, {"_scaled_dot_product_*"})) {
    return Arithmetic::Attention;
  }
  return matches(name, {"mkldnn_rnn_layer*"}) ? Arithmetic::Rnn
                                              : Arithmetic::None;
}

Role Operator::roleOf(size_t argument, c10::ArrayRef<c10::IValue> arguments)
    const {
  if (overwrites_matrix_ && argument == 0 &&
      isCudaMatrixByColumns(arguments[0].toTensor())) {
    return Role::Update;
  }
  const Role role = roles_[argument];
  const bool evaluating = role == Role::Scratch && training_argument_ &&
      !arguments[*training_argument_].toBool();
  return evaluating ? Role::Read : role;
}

const char* Operator::whyKept(
    c10::ArrayRef<c10::IValue> arguments,
    c10::Device device) const {
  if (why_kept_ != nullptr) {
    return why_kept_;
  }
  const at::Context& context = at::globalContext();
  const auto racesInCudnn = [&] {
    // A transposed convolution runs on cuDNN's backward algorithms.
    const auto transposed = handle.schema().argumentIndexWithName("transposed");
    return !context.deterministicCuDNN() &&
        (runs_backward_ || (transposed && arguments[*transposed].toBool()));
  };
  const bool races = device.is_cuda()
      ? races_on_cuda_ || (convolution && racesInCudnn())
      : races_on_cpu_ && mayRaceOnCpu(arguments);
  const bool cured = context.deterministicAlgorithms() &&
      !context.deterministicAlgorithmsWarnOnly();
  if ((races && !cured) || (always_races_on_cuda_ && device.is_cuda())) {
    return "its threads race, so it is not deterministic";
  }
  if (convolution && device.is_cuda() && context.benchmarkCuDNN() &&
      c10::AutogradState::get_tls_state().get_multithreading_enabled()) {
    return "cudnn.benchmark may choose another algorithm on autograd's thread";
  }
  return nullptr;
}

} // namespace torch::dtr
