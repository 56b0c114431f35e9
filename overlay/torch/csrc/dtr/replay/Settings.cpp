#include <torch/csrc/dtr/replay/Settings.h>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/dtr/support/Private.h>
#include <torch/csrc/dtr/support/Version.h>

#include <tuple>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

extern "C" {
[[gnu::weak, gnu::visibility("default")]] void omp_set_num_threads(
    int) noexcept;
[[gnu::weak, gnu::visibility("default")]] int MKL_Set_Num_Threads_Local(int);
}

// From ATen/autocast_mode.h, which includes every operator's header.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API void set_autocast_dtype(DeviceType device_type, ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
} // namespace at::autocast

// The fields of at::Context that kernels consult; the DTR suite compares these
// lists with the installed header. We take the fields and not the accessors,
// which do not round-trip: they resolve "inherit" and "default", and throw once
// the old and the new precision API have been mixed.
#define DTR_FORALL_BACKEND_FLAGS(_)                                    \
  _(_deterministic_algorithms)                                         \
  _(_deterministic_algorithms_warn_only)                               \
  _(_deterministic_fill_uninitialized_memory)                          \
  _(allow_bf16_reduction_cublas)                                       \
  _(allow_fp16_reduction_cpu)                                          \
  _(allow_fp16_reduction_cublas)                                       \
  _(allow_tf32_cudnn)                                                  \
  _(benchmark_cudnn)                                                   \
  _(benchmark_limit_cudnn)                                             \
  _(blas_preferred_backend)                                            \
  _(deterministic_cudnn)                                               \
  _(deterministic_mkldnn)                                              \
  _(enabled_cudnn)                                                     \
  _(enabled_mkldnn)                                                    \
  _(enabled_nnpack)                                                    \
  _(float32_matmul_precision)                                          \
  _(linalg_preferred_backend)                                          \
  DTR_SINCE_2_9(_(allow_fp16_accumulation_cublas) _(allow_tf32_onednn) \
                    _(fp32_precision) _(sm_carveout))                  \
  DTR_SINCE_2_13(_(depthwise_kernel_cudnn))                            \
  DTR_SINCE_2_14(_(prefer_cublaslt_grouped_gemm))                      \
  DTR_SINCE_2_15(_(allow_native_aot) _(mask_unconditional_native_aot))

#define DTR_FORALL_ATTENTION_FLAGS(_)  \
  _(allow_fp16_bf16_reduction_mathSDP) \
  _(enabled_cudnnSDP)                  \
  _(enabled_flashSDP)                  \
  _(enabled_mathSDP)                   \
  _(enabled_mem_efficientSDP)          \
  _(enabled_overrideable)              \
  _(sdp_priority_order)                \
  DTR_SINCE_2_11(_(enabled_fa3SDP))    \
  DTR_SINCE_2_15(_(enabled_fa4SDP))

#if DTR_TORCH_AT_LEAST(2, 9)
#define DTR_SINCE_2_9(flags) flags
#else
#define DTR_SINCE_2_9(flags)
#endif
#if DTR_TORCH_AT_LEAST(2, 11)
#define DTR_SINCE_2_11(flags) flags
#else
#define DTR_SINCE_2_11(flags)
#endif
#if DTR_TORCH_AT_LEAST(2, 13)
#define DTR_SINCE_2_13(flags) flags
#else
#define DTR_SINCE_2_13(flags)
#endif
#if DTR_TORCH_AT_LEAST(2, 14)
#define DTR_SINCE_2_14(flags) flags
#else
#define DTR_SINCE_2_14(flags)
#endif
#if DTR_TORCH_AT_LEAST(2, 15)
#define DTR_SINCE_2_15(flags) flags
#else
#define DTR_SINCE_2_15(flags)
#endif

namespace torch::dtr {

#define DTR_EXPOSE(field) DTR_PRIVATE_FIELD(at::Context, field)
DTR_FORALL_BACKEND_FLAGS(DTR_EXPOSE)
DTR_FORALL_ATTENTION_FLAGS(DTR_EXPOSE)
DTR_PRIVATE_FIELD(at::NoTF32Guard, changed)

namespace {

#define DTR_REFER(field) private_##field(context),
char end_of_list;

auto backendFlags(at::Context& context = at::globalContext()) {
  return std::tie(DTR_FORALL_BACKEND_FLAGS(DTR_REFER) end_of_list);
}

auto attentionFlags(at::Context& context = at::globalContext()) {
  return std::tie(DTR_FORALL_ATTENTION_FLAGS(DTR_REFER) end_of_list);
}

// at::set_num_threads() would also set what new threads start with. A build
// without OpenMP or MKL lacks these, and cannot change the number either.
void setOwnThreads(int threads) {
  if (omp_set_num_threads != nullptr) {
    omp_set_num_threads(threads);
  }
  if (MKL_Set_Num_Threads_Local != nullptr) {
    MKL_Set_Num_Threads_Local(threads);
  }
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

// What belongs to the thread.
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
    // Reductions split their work, and so round, by the number of threads.
    if (threads != current.threads) {
      setOwnThreads(threads);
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
  int threads = at::get_num_threads();
  bool flush_denormals = flushesDenormals();
  // Some derivative formulas switch TF32 off around their products.
  bool no_tf32 = at::NoTF32Guard::should_disable_tf32();
};

} // namespace

class Settings {
 public:
  Modes modes;
  caffe2::TypeMeta default_dtype = c10::get_default_dtype();
  decltype(valuesOf(backendFlags())) backend = valuesOf(backendFlags());
  decltype(valuesOf(attentionFlags())) attention = valuesOf(attentionFlags());
};

bool processHas(const Settings& settings, Reads reads) {
  return (!reads.default_dtype ||
          settings.default_dtype == c10::get_default_dtype()) &&
      (!reads.backend_flags || settings.backend == backendFlags()) &&
      (!reads.attention_flags || settings.attention == attentionFlags());
}

void setForProcess(const Settings& settings, Reads reads) {
  if (reads.default_dtype) {
    c10::set_default_dtype(settings.default_dtype);
  }
  if (reads.backend_flags) {
    backendFlags() = settings.backend;
  }
  if (reads.attention_flags) {
    attentionFlags() = settings.attention;
  }
}

std::shared_ptr<const Settings> captureSettings() {
  // Autograd excludes other keys for an in-place operator than for the rest, so
  // a few settings alternate. The runtime's lock guards them.
  static auto* recent = new std::array<std::shared_ptr<const Settings>, 4>();
  static size_t next = 0;
  const Modes modes;
  for (const auto& settings : *recent) {
    if (settings != nullptr && settings->modes.tie() == modes.tie() &&
        processHas(*settings, {true, true, true})) {
      return settings;
    }
  }
  return (*recent)[next++ % recent->size()] = std::make_shared<Settings>();
}

ThreadSettingsGuard::ThreadSettingsGuard(const Settings& settings)
    : previous_(captureSettings()),
      autocast_cache_(at::autocast::is_autocast_cache_enabled()) {
  settings.modes.apply(previous_->modes);
  // The cache must not get hold of a replay's borrowed arguments.
  at::autocast::set_autocast_cache_enabled(false);
}

ThreadSettingsGuard::~ThreadSettingsGuard() {
  at::autocast::set_autocast_cache_enabled(autocast_cache_);
  previous_->modes.apply(Modes());
}

} // namespace torch::dtr
