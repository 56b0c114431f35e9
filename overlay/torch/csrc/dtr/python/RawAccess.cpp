// A few Python methods reach a tensor's memory without calling an operator. We
// wrap their C functions in place, and not the methods in Python: each stays
// the object that Dynamo and __torch_function__ know it as, references taken
// earlier are covered, and an idle runtime costs them one branch.

#include <torch/csrc/dtr/python/RawAccess.h>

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
};

struct Entry {
  // A method of Tensor, or else a function of torch._C.
  bool method;
  const char* name;
  Access access;
};

// A release may lack some of them.
constexpr Entry kEntries[] = {
    {true, "tolist", Access::Read},
    {true, "is_pinned", Access::Read},
    {true, "apply_", Access::Write},
    {true, "map_", Access::Write},
    {true, "map2_", Access::Write},
    {true, "untyped_storage", Access::Write},
    {true, "const_data_ptr", Access::Write},
    {true, "data_ptr", Access::Pointer},
    {true, "numpy", Access::ShareOnCpu},
    {false, "_to_dlpack", Access::Share},
    {false, "_to_dlpack_versioned", Access::Share},
};

void prepare(PyObject* object, Access access, Hold& hold) {
  if (object == nullptr || !THPVariable_Check(object)) {
    return;
  }
  const Lock lock;
  Storages& storages = runtime().storages;
  for (auto* storage : unwrappedStorages(THPVariable_Unpack(object))) {
    if (access == Access::Read ||
        (access == Access::ShareOnCpu && !storage->device().is_cpu())) {
      hold.add(storage);
      hold.restore();
    } else {
      storages.handOut(
          storage,
          access == Access::Write         ? Exposure::None
              : access == Access::Pointer ? Exposure::Pointer
                                          : Exposure::Shared);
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
    if (!kAlways && !runtime().active()) {
      return original(self, args, keywords...);
    }
    HANDLE_TH_ERRORS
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
    const py::object owner =
        entry.method ? py::object(core.attr("TensorBase")) : py::object(core);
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
