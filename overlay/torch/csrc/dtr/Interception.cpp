// Note [Where the kernel sits]
// ~~~~~~~~~~~~~~~~~~~~~~~~~~~~
// A graft cannot add a dispatch key, so we borrow BackendSelect. It is in the
// key set of every call on every thread, so we see writes through any alias
// with no mark on the tensor. It is below autograd, functorch and Python
// subclasses, so backward is managed too and arguments are plain tensors. And
// it is above the sparse backends. Upstream uses it only for factories.
//
// Changing the dispatch table races with calls on other threads, and takes
// milliseconds. So each operator gets its kernel once, and from then on we only
// flip the operator's "falls through BackendSelect" bit. With the bit set, a
// call takes exactly the path that it takes in stock PyTorch.

#include <torch/csrc/dtr/Interception.h>

#include <ATen/Context.h>
#include <torch/csrc/dtr/Kernels.h>
#include <torch/csrc/dtr/Private.h>

#include <atomic>
#include <unordered_map>

namespace torch::dtr {

DTR_PRIVATE_FIELD(c10::OperatorHandle, operatorDef_)

namespace {

constexpr auto kKey = c10::DispatchKey::BackendSelect;

// Composites that use raw pointers themselves. They decompose above us, so we
// meet them at autograd's keys. The first read only lengths or indices that
// way.
using Names = std::initializer_list<const char*>;
const Names kLengthReaders = {
    "aten::_pack_padded_sequence_backward",
    "aten::_pad_packed_sequence",
    "aten::ctc_loss.Tensor",
    "aten::sparse_coo_tensor.indices",
    "aten::tensor_split.tensor_indices_or_sections",
};
const Names kRawComposites = {
    "aten::_rowwise_prune",
    "aten::_sobol_engine_draw",
    "aten::_sobol_engine_ff_",
    "aten::_sobol_engine_initialize_state_",
    "aten::_sobol_engine_scramble_",
    "aten::choose_qparams_optimized",
    "aten::nanquantile",
    "aten::nanquantile.out",
    "aten::nanquantile.scalar",
    "aten::nanquantile.scalar_out",
    "aten::quantile",
    "aten::quantile.out",
    "aten::quantile.scalar",
    "aten::quantile.scalar_out",
};

// With cuDNN, they look for one block of memory behind their weights.
const Names kRecurrentLayers = {
    "aten::gru.data",
    "aten::gru.input",
    "aten::lstm.data",
    "aten::lstm.input",
    "aten::rnn_relu.data",
    "aten::rnn_relu.input",
    "aten::rnn_tanh.data",
    "aten::rnn_tanh.input",
};

void runRecurrentLayer(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    Stack* stack) {
  const bool raw = keys.has_backend(c10::BackendComponent::CUDABit) &&
      at::globalContext().userEnabledCuDNN();
  raw ? runRawComposite(op, keys, stack)
      : op.callBoxedForDispatchKey(
            c10::DispatchKey::CompositeImplicitAutograd, *stack);
}

// It is a raw composite only on the CPU, and when no gradient is wanted.
void runMaxPool1d(
    const c10::OperatorHandle& op,
    c10::DispatchKeySet keys,
    Stack* stack) {
  const at::Tensor& input =
      torch::jit::peek(*stack, 0, op.schema().arguments().size()).toTensor();
  const bool raw =
      input.is_cpu() && !(input.requires_grad() && c10::GradMode::is_enabled());
  (raw ? runRawComposite : runLengthReader)(op, keys, stack);
}

class AtenKernel final : public c10::OperatorKernel {
 public:
  explicit AtenKernel(const c10::OperatorHandle& handle) : op_(handle) {}

  void operator()(
      const c10::OperatorHandle& /*handle*/,
      c10::DispatchKeySet keys,
      Stack* stack) {
    runAten(op_, keys, *stack);
  }

 private:
  const Operator op_;
};

class Interceptor {
 public:
  static Interceptor& instance() {
    static auto* interceptor = new Interceptor();
    return *interceptor;
  }

  void set(bool intercepting) {
    intercepting_ = intercepting;
    catchUp();
    for (const auto& [name, handle] : handles_) {
      setFallsThrough(handle, !intercepting);
    }
  }

  void catchUp() {
    if (!intercepting_ || !stale_) {
      return;
    }
    stale_ = false;
    for (const c10::OperatorName& name : dispatcher().getAllOpNames()) {
      const auto handle = dispatcher().findSchema(name);
      if (handle && handles_.count(name) == 0 &&
          Operator::needsKernel(*handle)) {
        intercept(*handle, kernelFor(*handle));
      }
    }
  }

 private:
  // It runs under the dispatcher's lock, and before the operator has kernels.
  struct Listener final : c10::OpRegistrationListener {
    explicit Listener(std::atomic<bool>& stale) : stale(stale) {}
    void onOperatorRegistered(const c10::OperatorHandle& /*op*/) override {
      stale = true;
    }
    void onOperatorDeregistered(const c10::OperatorHandle& /*op*/) override {}

    std::atomic<bool>& stale;
  };

  Interceptor() {
    registrations_.push_back(
        dispatcher().addRegistrationListener(
            std::make_unique<Listener>(stale_)));
    intercept(*find("aten::detach"), boxed<&runDetach>());
    intercept(*find("aten::record_stream"), boxed<&runAsynchronous>());
    intercept(*find("aten::_lazy_clone"), boxed<&runAsynchronous>());
    interceptComposites(kLengthReaders, boxed<&runLengthReader>());
    interceptComposites(kRawComposites, boxed<&runRawComposite>());
    interceptComposites(kRecurrentLayers, boxed<&runRecurrentLayer>());
    interceptComposites({"aten::max_pool1d"}, boxed<&runMaxPool1d>());
  }

  void interceptComposites(Names names, const c10::KernelFunction& kernel) {
    using c10::DispatchKey;
    for (const char* name : names) {
      // Upstream may have removed it, or given it a backend's kernel.
      const auto handle = find(name);
      if (!handle || Operator::needsKernel(*handle)) {
        continue;
      }
      registerKernel(*handle, DispatchKey::AutogradCPU, kernel);
      registerKernel(*handle, DispatchKey::AutogradCUDA, kernel);
      // For inference mode, which has no autograd keys.
      if (!handle->hasKernelForDispatchKey(kKey)) {
        intercept(*handle, kernel);
      }
    }
  }

  static std::optional<c10::OperatorHandle> find(const std::string& name) {
    const size_t dot = name.find('.');
    return dispatcher().findSchema(
        {name.substr(0, dot),
         dot == std::string::npos ? "" : name.substr(dot + 1)});
  }

  static c10::Dispatcher& dispatcher() {
    return c10::Dispatcher::singleton();
  }

  template <c10::KernelFunction::BoxedKernelFunction_withDispatchKeys* kernel>
  static c10::KernelFunction boxed() {
    return c10::KernelFunction::makeFromBoxedFunction<kernel>();
  }

  static c10::KernelFunction kernelFor(const c10::OperatorHandle& handle) {
    if (Operator::isAten(handle)) {
      return c10::KernelFunction::makeFromBoxedFunctor(
          std::make_unique<AtenKernel>(handle));
    }
    const std::string& name = handle.operator_name().name;
    const bool collective = name.find("c10d") < name.find("::") ||
        handle.operator_name().getNamespace() == "symm_mem";
    return collective ? boxed<&runAsynchronous>() : boxed<&runForeign>();
  }

  static void setFallsThrough(c10::OperatorHandle handle, bool falls_through) {
    const_cast<c10::DispatchKeyExtractor&>(
        private_operatorDef_(handle)->op.dispatchKeyExtractor())
        .setOperatorHasFallthroughForKey(kKey, falls_through);
  }

  void intercept(
      const c10::OperatorHandle& handle,
      c10::KernelFunction kernel) {
    registerKernel(handle, kKey, std::move(kernel));
    handles_.emplace(handle.operator_name(), handle);
  }

  void registerKernel(
      const c10::OperatorHandle& handle,
      c10::DispatchKey key,
      c10::KernelFunction kernel) {
    registrations_.push_back(
        dispatcher().registerImpl(
            handle.operator_name(),
            key,
            std::move(kernel),
            std::nullopt,
            nullptr,
            "registered by torch.dtr"));
  }

  bool intercepting_ = false;
  std::atomic<bool> stale_{true};
  // A registration keeps its handle valid, even if the schema is removed.
  std::unordered_map<c10::OperatorName, c10::OperatorHandle> handles_;
  std::vector<c10::RegistrationHandleRAII> registrations_;
};

} // namespace

void setIntercepting(bool intercepting) {
  Interceptor::instance().set(intercepting);
}

void interceptNewOperators() {
  Interceptor::instance().catchUp();
}

} // namespace torch::dtr
