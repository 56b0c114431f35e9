#pragma once

#include <torch/csrc/Exceptions.h>
#include <torch/csrc/dtr/Lock.h>
#include <torch/csrc/utils/pybind.h>

namespace torch::dtr {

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

// The switches and timers, the log and the trace.
void bindInstruments(py::module_& module);
// The threads that write the log and the trace do not survive a fork.
void abandonOutputs();

} // namespace torch::dtr
