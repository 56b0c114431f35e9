#include <torch/csrc/dtr/replay/Settings.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/dtr/support/Private.h>
#include <torch/version.h>

#include <tuple>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

// From ATen/autocast_mode.h, which includes every operator's header.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API void set_autocast_dtype(DeviceType device_type, ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
} // namespace at::autocast

// The fields of at::Context that kernels consult. We take the fields and not
// the accessors, which do not round-trip: they resolve "inherit" and "default",
// and throw once the old and the new precision API have been mixed.
#define DTR_FORALL_COMMON_FLAGS(_)            \
  _(enabled_cudnn)                            \
  _(enabled_mkldnn)                           \
  _(enabled_nnpack)                           \
  _(benchmark_cudnn)                          \
  _(deterministic_cudnn)                      \
  _(deterministic_mkldnn)                     \
  _(_deterministic_algorithms)                \
  _(_deterministic_algorithms_warn_only)      \
  _(_deterministic_fill_uninitialized_memory) \
  _(float32_matmul_precision)                 \
  _(allow_tf32_cudnn)                         \
  _(allow_fp16_reduction_cublas)              \
  _(allow_bf16_reduction_cublas)              \
  _(allow_fp16_reduction_cpu)                 \
  _(enabled_flashSDP)                         \
  _(enabled_mem_efficientSDP)                 \
  _(enabled_mathSDP)                          \
  _(enabled_cudnnSDP)                         \
  _(allow_fp16_bf16_reduction_mathSDP)        \
  _(linalg_preferred_backend)                 \
  _(blas_preferred_backend)

#if TORCH_VERSION_MINOR >= 9
#define DTR_FORALL_FLAGS_SINCE_2_9(_) \
  _(fp32_precision)                   \
  _(allow_tf32_onednn)                \
  _(allow_fp16_accumulation_cublas)   \
  _(sm_carveout)
#else
#define DTR_FORALL_FLAGS_SINCE_2_9(_)
#endif

#if TORCH_VERSION_MINOR >= 13
#define DTR_FORALL_FLAGS_SINCE_2_13(_) _(depthwise_kernel_cudnn)
#else
#define DTR_FORALL_FLAGS_SINCE_2_13(_)
#endif

#define DTR_FORALL_FLAGS(_)     \
  DTR_FORALL_COMMON_FLAGS(_)    \
  DTR_FORALL_FLAGS_SINCE_2_9(_) \
  DTR_FORALL_FLAGS_SINCE_2_13(_)

namespace torch::dtr {

#define DTR_EXPOSE(field) DTR_PRIVATE_FIELD(at::Context, field)
DTR_FORALL_FLAGS(DTR_EXPOSE)
DTR_PRIVATE_FIELD(at::NoTF32Guard, changed)

namespace {

auto contextFlags() {
  at::Context& context = at::globalContext();
#define DTR_REFER(field) private_##field(context),
  static char end_of_list;
  return std::tie(DTR_FORALL_FLAGS(DTR_REFER) end_of_list);
}

template <class... T>
std::tuple<T...> valuesOf(const std::tuple<T&...>& references) {
  return references;
}

bool flushesDenormals() {
#ifdef __SSE__
  return _MM_GET_FLUSH_ZERO_MODE() == _MM_FLUSH_ZERO_ON;
#else
  volatile float smallest = std::numeric_limits<float>::min();
  return smallest / 2 == 0;
#endif
}

// What has plain accessors, and belongs mostly to the thread.
struct Modes {
  auto tie() const {
    return std::tie(
        keys.included_,
        keys.excluded_,
        grad,
        forward_grad,
        inference,
        cpu_autocast,
        cuda_autocast,
        default_dtype,
        threads,
        flush_denormals,
        no_tf32);
  }

  void apply(const Modes& current) const {
    c10::impl::_force_tls_local_dispatch_key_set(keys);
    c10::AutogradState& autograd = c10::AutogradState::get_tls_state();
    autograd.set_grad_mode(grad);
    autograd.set_fw_grad_mode(forward_grad);
    autograd.set_inference_mode(inference);
    at::autocast::set_autocast_dtype(at::kCPU, cpu_autocast);
    at::autocast::set_autocast_dtype(at::kCUDA, cuda_autocast);
    if (default_dtype != current.default_dtype) {
      c10::set_default_dtype(c10::scalarTypeToTypeMeta(default_dtype));
    }
    // Reductions split their work, and so round, by the number of threads.
    if (threads != current.threads) {
      at::set_num_threads(threads);
    }
    if (flush_denormals != current.flush_denormals) {
      at::globalContext().setFlushDenormal(flush_denormals);
    }
    if (no_tf32 != current.no_tf32) {
      // A guard sets the flag, and clears it again if told that it changed it.
      at::NoTF32Guard guard;
      private_changed(guard) = !no_tf32;
    }
  }

  c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  bool grad = c10::AutogradState::get_tls_state().get_grad_mode();
  bool forward_grad = c10::AutogradState::get_tls_state().get_fw_grad_mode();
  bool inference = c10::AutogradState::get_tls_state().get_inference_mode();
  at::ScalarType cpu_autocast = at::autocast::get_autocast_dtype(at::kCPU);
  at::ScalarType cuda_autocast = at::autocast::get_autocast_dtype(at::kCUDA);
  at::ScalarType default_dtype = c10::get_default_dtype_as_scalartype();
  int threads = at::get_num_threads();
  bool flush_denormals = flushesDenormals();
  // Some derivative formulas switch TF32 off around their products.
  bool no_tf32 = at::NoTF32Guard::should_disable_tf32();
};

} // namespace

class Settings {
 public:
  void apply() const {
    modes.apply(Modes());
    if (contextFlags() != flags) {
      contextFlags() = flags;
    }
  }

  Modes modes;
  decltype(valuesOf(contextFlags())) flags = valuesOf(contextFlags());
};

std::shared_ptr<const Settings> captureSettings() {
  // Autograd excludes other keys for an in-place operator than for the rest, so
  // a few settings alternate. The runtime's lock guards them.
  static auto* recent = new std::array<std::shared_ptr<const Settings>, 4>();
  static size_t next = 0;
  const Modes modes;
  for (const auto& settings : *recent) {
    if (settings != nullptr && settings->modes.tie() == modes.tie() &&
        settings->flags == contextFlags()) {
      return settings;
    }
  }
  return (*recent)[next++ % recent->size()] = std::make_shared<Settings>();
}

SettingsGuard::SettingsGuard(const Settings& settings)
    : previous_(captureSettings()),
      autocast_cache_(at::autocast::is_autocast_cache_enabled()) {
  settings.apply();
  // The cache must not get hold of a replay's borrowed arguments.
  at::autocast::set_autocast_cache_enabled(false);
}

SettingsGuard::~SettingsGuard() {
  at::autocast::set_autocast_cache_enabled(autocast_cache_);
  previous_->apply();
}

} // namespace torch::dtr
