// Python's part in opaque calls: functions as recipes, and trials.

#include <torch/csrc/dtr/python/Bindings.h>

#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/dtr/dispatch/Invocation.h>

#include <unordered_set>

namespace torch::dtr {
namespace {

// A Python object on an operator's stack.
struct Function final : torch::CustomClassHolder {
  explicit Function(py::object function) : object(std::move(function)) {}
  const PythonObject object;
};

c10::IValue hold(py::object function) {
  return c10::IValue::make_capsule(
      c10::make_intrusive<Function>(std::move(function)));
}

// Takes the function, what sets its kind of call apart, and its tensors.
void callFunction(c10::DispatchKeySet, Stack& stack) {
  const py::gil_scoped_acquire gil;
  const std::vector<at::Tensor> inputs = stack.back().toTensorVector();
  const auto function =
      c10::static_intrusive_pointer_cast<Function>(stack.front().toCapsule());
  stack = {function->object.get()(inputs).cast<std::vector<at::Tensor>>()};
}

const char* lasting(std::string text) {
  static auto& texts = *new std::unordered_set<std::string>();
  return texts.insert(std::move(text)).first->c_str();
}

void call(
    const std::string& name,
    const std::string& kind,
    const std::vector<at::Tensor>& inputs,
    py::object first,
    py::object again,
    const std::vector<at::Tensor>& own,
    bool trusted) {
  HANDLE_TH_ERRORS
  static auto& operators = *new std::unordered_map<std::string, Operator>();
  const Operator& op =
      operators.try_emplace(name, name, 3, 1, &callFunction, trusted)
          .first->second;
  const char* why_kept = py::isinstance<py::str>(again)
      ? lasting(again.cast<std::string>())
      : c10::impl::TorchDispatchModeTLS::stack_len() > 0
      ? "it runs under a dispatch mode"
      : nullptr;
  Stack stack{hold(std::move(again)), kind, inputs};
  const c10::IValue first_run = hold(std::move(first));
  if (isBystander(runtime()) || thread_state.enclosure != nullptr) {
    stack.front() = first_run;
    return callFunction({}, stack);
  }
  runOperator(runtime(), op, {}, stack, {&first_run, own, why_kept});
  END_HANDLE_TH_ERRORS_PYBIND
}

// Inductor's backward graphs write over what forward has saved for them alone.
std::vector<at::Tensor> handOutSaved(const std::vector<at::Tensor>& tensors) {
  Storages& storages = runtime().storages;
  std::vector<at::Tensor> others;
  // One replay brings back all results of a graph, but needs room for all.
  for (const bool resident : {false, true}) {
    for (const at::Tensor& tensor : tensors) {
      for (c10::StorageImpl* storage : storagesOf(tensor)) {
        const Buffer* buffer = storages.find(storage);
        if (buffer == nullptr || (buffer->resident() && !resident)) {
          continue;
        }
        if (buffer->producer == nullptr && buffer->uses != nullptr) {
          others.push_back(tensor);
        } else {
          storages.handOut(storage, Exposure::None);
        }
      }
    }
  }
  return others;
}

// Neither Dynamo nor the type of Python's errors may get in a replay's way.
void asReplay(c10::function_ref<void()> work) {
  const py::gil_scoped_acquire gil;
  const Uncompiled uncompiled;
  try {
    const py::gil_scoped_release released;
    work();
  } catch (const py::error_already_set& error) {
    TORCH_CHECK_WITH(
        OutOfMemoryError,
        !error.matches(py::module_::import("torch").attr("OutOfMemoryError")),
        std::string(py::str(error.value())));
    throw;
  }
}

template <class... Arguments>
py::object ask(const char* function, const Arguments&... arguments) {
  return py::module_::import("torch.dtr._hooks.trials")
      .attr(function)(arguments...);
}

const char* runTrial(
    const std::string& name,
    c10::Device device,
    double seconds,
    c10::function_ref<bool()> repeats) {
  const Unlock unlock;
  const char* reason = nullptr;
  asReplay([&] {
    const py::gil_scoped_acquire gil;
    const py::cpp_function locked_repeats([&] {
      HANDLE_TH_ERRORS
      const Lock lock;
      return repeats();
      END_HANDLE_TH_ERRORS_PYBIND
    });
    const py::object answer =
        ask("judge", name, device.is_cpu(), seconds, locked_repeats);
    reason = answer.is_none() ? nullptr : lasting(answer.cast<std::string>());
  });
  return reason;
}

bool hasEffects(const std::string& name) {
  const Unlock unlock;
  const py::gil_scoped_acquire gil;
  const Uncompiled uncompiled;
  return ask("has_effects", name).cast<bool>();
}

bool changesState(c10::function_ref<void()> work) {
  const auto in_python = [](const auto& function) {
    const Unlock unlock;
    const py::gil_scoped_acquire gil;
    const Uncompiled uncompiled;
    return function();
  };
  py::handle watch;
  const auto end = [&] {
    return in_python([&] {
      return py::reinterpret_steal<py::object>(watch)
          .attr("end")()
          .cast<bool>();
    });
  };
  in_python([&] { watch = ask("Watch").release(); });
  try {
    work();
  } catch (...) {
    end();
    throw;
  }
  return end();
}

py::object setEvalFrame(const py::object& hook) {
  static const py::handle set = py::object(
                                    py::module_::import("torch._C")
                                        .attr("_dynamo")
                                        .attr("eval_frame")
                                        .attr("set_eval_frame"))
                                    .release();
  return set(hook);
}

} // namespace

Uncompiled::Uncompiled() : hook_(setEvalFrame(py::none())) {}

Uncompiled::~Uncompiled() {
  setEvalFrame(hook_);
}

void bindFunctions(py::module_& module) {
  const Uncompiled finds_its_function_while_one_thread_runs;
  runtime().replays.as_opaque_replay = &asReplay;
  runtime().trials.run = &runTrial;
  runtime().trials.changes_state = &changesState;
  runtime().trials.has_effects = &hasEffects;
  module.def(
      "call",
      &call,
      py::arg("name"),
      py::arg("kind"),
      py::arg("inputs"),
      py::arg("first"),
      py::arg("again"),
      py::kw_only(),
      py::arg("own"),
      py::arg("trusted"));
  module.def("hand_out_saved", locked(&handOutSaved));
}

} // namespace torch::dtr
