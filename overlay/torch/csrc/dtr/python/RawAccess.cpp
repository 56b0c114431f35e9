// A few Python methods reach a tensor's memory without calling an operator. We
// wrap their C functions in place, and not the methods in Python: each stays
// the object that Dynamo and __torch_function__ know it as, references taken
// earlier are covered, and an idle runtime costs them one branch.

#include <torch/csrc/dtr/python/RawAccess.h>

#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/dtr/Kernels.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/ThreadState.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/csrc/utils/pycfunction_helpers.h>

namespace torch::dtr {
namespace {

enum class Access {
  // Reads, and is done with the memory on return.
  Read,
  // These hand the memory out; see Exposure.
  Write,
  Pointer,
  Share,
  // Shares the memory of a CPU tensor, and copies that of any other.
  ShareOnCpu,
  // Starts a backward pass, which gives a gradient that crosses streams to
  // recordStream(). Its second argument holds the first gradients.
  Backward,
};

struct Entry {
  // A class of torch._C; null for a function of the module itself.
  const char* owner;
  const char* name;
  Access access;
};

// A release may lack some of them.
constexpr Entry kEntries[] = {
    {"TensorBase", "tolist", Access::Read},
    {"TensorBase", "is_pinned", Access::Read},
    {"TensorBase", "apply_", Access::Write},
    {"TensorBase", "map_", Access::Write},
    {"TensorBase", "map2_", Access::Write},
    {"TensorBase", "untyped_storage", Access::Write},
    {"TensorBase", "const_data_ptr", Access::Write},
    {"TensorBase", "data_ptr", Access::Pointer},
    {"TensorBase", "numpy", Access::ShareOnCpu},
    {"StorageBase", "data_ptr", Access::Pointer},
    {"StorageBase", "resize_", Access::Write},
    {"Generator", "set_state", Access::Read},
    {"_ImperativeEngine", "run_backward", Access::Backward},
    {nullptr, "_to_dlpack", Access::Share},
    {nullptr, "_to_dlpack_versioned", Access::Share},
};

c10::SmallVector<c10::StorageImpl*, 3> storagesIn(PyObject* object) {
  if (object != nullptr && THPVariable_Check(object)) {
    return unwrappedStorages(THPVariable_Unpack(object));
  }
  if (object != nullptr && isStorage(object)) {
    return {createStorage(object).unsafeGetStorageImpl()};
  }
  return {};
}

void prepare(PyObject* object, Access access, Hold& hold) {
  for (c10::StorageImpl* storage : storagesIn(object)) {
    const Lock lock;
    if (access == Access::Read ||
        (access == Access::ShareOnCpu && !storage->device().is_cpu())) {
      hold.add(storage);
      hold.restore();
    } else {
      runtime().storages.handOut(
          storage,
          access == Access::Write         ? Exposure::None
              : access == Access::Pointer ? Exposure::Pointer
                                          : Exposure::Shared);
    }
  }
}

void keepFirstGradients(py::handle gradients) {
  const Lock lock;
  if (runtime().streams.gradientsCross()) {
    for (const py::handle gradient : gradients) {
      for (c10::StorageImpl* storage : storagesIn(gradient.ptr())) {
        runtime().storages.pin(storage, kCrossesStreams);
      }
    }
  }
}

template <size_t index>
struct Wrapper {
  static constexpr Access kAccess = kEntries[index].access;
  // An alias made before the runtime is active still matters once it is.
  static constexpr bool kAlways =
      kAccess == Access::Share || kAccess == Access::ShareOnCpu;

  template <class... Keywords>
  static PyObject* call(PyObject* self, PyObject* args, Keywords... keywords) {
    const auto original = reinterpret_cast<decltype(&call<Keywords...>)>(
        reinterpret_cast<void (*)()>(definition.ml_meth));
    // In a kernel that is written in Python, the arguments are held already.
    if (!kAlways && (!runtime().active() || thread_state.in_kernel)) {
      return original(self, args, keywords...);
    }
    HANDLE_TH_ERRORS
    if (kAccess == Access::Backward) {
      if (PyTuple_GET_SIZE(args) > 1) {
        keepFirstGradients(PyTuple_GET_ITEM(args, 1));
      }
      return original(self, args, keywords...);
    }
    Hold hold;
    prepare(self, kAccess, hold);
    if (definition.ml_flags & METH_VARARGS) {
      for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(args); ++i) {
        prepare(PyTuple_GET_ITEM(args, i), kAccess, hold);
      }
    } else {
      prepare(args, kAccess, hold);
    }
    // Such as the copy that tolist() makes of a conjugated tensor.
    const FlagGuard unmanaged(thread_state.unmanaged);
    return original(self, args, keywords...);
    END_HANDLE_TH_ERRORS
  }

  static void install(const py::module_& core) {
    const Entry& entry = kEntries[index];
    const py::object owner = entry.owner != nullptr
        ? py::object(core.attr(entry.owner))
        : py::object(core);
    if (!py::hasattr(owner, entry.name)) {
      return;
    }
    PyMethodDef* target = definitionOf(owner.attr(entry.name), entry.name);
    definition = *target;
    target->ml_meth = target->ml_flags & METH_KEYWORDS
        ? castPyCFunctionWithKeywords(&call<PyObject*>)
        : &call<>;
  }

  static PyMethodDef* definitionOf(const py::object& object, const char* name) {
    PyMethodDef* found = nullptr;
    if (Py_IS_TYPE(object.ptr(), &PyMethodDescr_Type)) {
      found = reinterpret_cast<PyMethodDescrObject*>(object.ptr())->d_method;
    } else if (PyCFunction_Check(object.ptr())) {
      found = reinterpret_cast<PyCFunctionObject*>(object.ptr())->m_ml;
    }
    TORCH_INTERNAL_ASSERT(
        found != nullptr && !(found->ml_flags & METH_FASTCALL),
        "torch.dtr cannot wrap ",
        name);
    return found;
  }

  // As upstream had it.
  static inline PyMethodDef definition;
};

template <size_t... indices>
void installAll(std::index_sequence<indices...> /*indices*/) {
  const auto core = py::module_::import("torch._C");
  (Wrapper<indices>::install(core), ...);
}

} // namespace

void guardRawAccess() {
  const py::object storage = py::module_::import("torch").attr(
      "UntypedStorage")(1, py::arg("device") = "cpu");
  Buffer::slice_deleter =
      createStorage(py::object(storage[py::slice(0, 1, 1)]).ptr())
          .data_ptr()
          .get_deleter();
  installAll(std::make_index_sequence<std::size(kEntries)>());
}

c10::SmallVector<c10::StorageImpl*, 3> unwrappedStorages(at::Tensor tensor) {
  // Through Python, because wheels lack headers that functorch's own include.
  constexpr c10::DispatchKeySet kWrappers{
      c10::DispatchKey::FuncTorchGradWrapper,
      c10::DispatchKey::FuncTorchBatched};
  while (tensor.key_set().has_any(kWrappers)) {
    const auto functorch = py::module_::import("torch._C._functorch");
    tensor = functorch.attr("get_unwrapped")(tensor).cast<at::Tensor>();
  }
  return storagesOf(tensor);
}

} // namespace torch::dtr
