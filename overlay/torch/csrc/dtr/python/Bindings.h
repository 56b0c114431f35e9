#pragma once

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/dtr/runtime/Runtime.h>
#include <torch/csrc/dtr/storage/Tensors.h>
#include <torch/csrc/dtr/support/Lock.h>
#include <torch/csrc/utils/pybind.h>

namespace torch::dtr {

// The one runtime of the process, which only the bindings know as such. It is
// never destroyed: tensors may outlive every static.
inline Runtime& runtime() {
  static auto* instance = new Runtime();
  return *instance;
}

// The storages behind a tensor, under any wrappers of torch.func. Needs the
// GIL.
StorageList unwrappedStorages(at::Tensor tensor);

// Takes the runtime's lock, and turns c10's errors and warnings into Python's.
template <class Result, class... Arguments>
auto locked(Result (*function)(Arguments...)) {
  return [function](Arguments... arguments) -> Result {
    HANDLE_TH_ERRORS
    const Lock lock;
    return function(arguments...);
    END_HANDLE_TH_ERRORS_PYBIND
  };
}

// Inside a compiled function, Dynamo would compile the Python code that we call
// too. Not in this scope, which needs the GIL.
class Uncompiled {
 public:
  Uncompiled();
  Uncompiled(const Uncompiled&) = delete;
  Uncompiled& operator=(const Uncompiled&) = delete;
  ~Uncompiled();

 private:
  const py::object hook_;
};

// A reference that any thread may drop, with or without the GIL.
class PythonObject {
 public:
  explicit PythonObject(py::object object) : object_(object.release()) {}
  PythonObject(const PythonObject&) = delete;
  PythonObject& operator=(const PythonObject&) = delete;
  ~PythonObject() {
    if (Py_IsInitialized()) {
      const py::gil_scoped_acquire gil;
      object_.dec_ref();
    }
  }

  py::handle get() const {
    return object_;
  }

 private:
  const py::handle object_;
};

// Python functions as recipes, and the trials of opaque calls.
void bindFunctions(py::module_& module);
// Compiled graphs, and their kernels.
void bindGraphs(py::module_& module);
void bindLaunches(py::module_& module);
// The guards on methods that reach memory without calling an operator.
void bindRawAccess(py::module_& module);
// Signals, forks, and what a replay needs of other threads.
void bindThreads(py::module_& module);
void bindPredictions(py::module_& module);
void bindProfiler(py::module_& module);
// The statistics, the switches and timers, the log and the trace.
void bindInstruments(py::module_& module);
// The threads that write the log and the trace do not survive a fork.
void abandonOutputs();

} // namespace torch::dtr
