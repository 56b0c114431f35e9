#include <torch/csrc/dtr/python/Bindings.h>

#include <c10/util/ScopeExit.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/output/Log.h>
#include <torch/csrc/dtr/output/Trace.h>

namespace torch::dtr {
namespace {

using namespace py::literals;

// Not owned by statics, because tensors may die after those. Python closes them
// at exit.
Log* open_log = nullptr;
// Guarded by the GIL.
py::handle find_site;
py::handle set_eval_frame;

py::dict settings() {
  const Switches& switches = runtime().budgets.switches();
  return py::dict(
      "sampling"_a = switches.sampling,
      "ignore_small_tensors"_a = switches.ignore_small_tensors,
      "profile"_a = switches.profile,
      "log"_a = active_log != nullptr,
      "record"_a = active_trace != nullptr);
}

template <bool Switches::* member>
void setSwitch(bool value) {
  Switches switches = runtime().budgets.switches();
  switches.*member = value;
  runtime().budgets.setSwitches(switches);
}

py::dict timers() {
  const Timers& timers = runtime().budgets.timers;
  return py::dict(
      "compute"_a = timers.compute,
      "replay"_a = timers.replay,
      "search"_a = timers.search,
      "scoring"_a = timers.scoring);
}

void resetTimers() {
  runtime().budgets.timers = {};
}

void setLogging(bool on) {
  active_log = on ? open_log : nullptr;
  if (open_log != nullptr) {
    open_log->sweep();
    open_log->writer.flush();
  }
}

void closeLog() {
  active_log = nullptr;
  if (const std::unique_ptr<Log> log{std::exchange(open_log, nullptr)}) {
    log->sweep();
    log->writer.flush();
  }
}

void openLog(int file, const std::string& path) {
  TORCH_INTERNAL_ASSERT(open_log == nullptr);
  open_log = new Log(file, path);
}

void writeToLog(const std::string& line, bool restart) {
  if (active_log != nullptr) {
    active_log->writer.check();
    if (restart) {
      active_log->sweep(/*all=*/true);
    }
    active_log->writer.write(line);
  }
}

Site siteOfCaller() {
  if (!isPythonThread() || runningAutogradNode() || Lock::heldByThisThread()) {
    return std::nullopt;
  }
  const py::gil_scoped_acquire gil;
  // Another thread may end the recording meanwhile.
  const auto find = py::reinterpret_borrow<py::object>(find_site);
  if (!find) {
    return std::nullopt;
  }
  // Inside a compiled function, Dynamo would compile `find` too.
  const py::object hook = set_eval_frame(py::none());
  const auto restore = c10::make_scope_exit([&] { set_eval_frame(hook); });
  return find().cast<Site>();
}

void openTrace(int file, const std::string& path, py::function find) {
  TORCH_CHECK(active_trace == nullptr, "torch.dtr is recording already");
  find_site = find.release();
  active_trace = new Trace(file, path);
}

void writeToTrace(const std::string& line) {
  if (Trace* trace = active_trace) {
    trace->writer.write(line);
  }
}

void closeTrace() {
  if (const std::unique_ptr<Trace> trace{active_trace.exchange(nullptr)}) {
    std::exchange(find_site, {}).dec_ref();
    trace->end();
    trace->writer.flush();
  }
}

} // namespace

void abandonOutputs() {
  open_log = active_log = nullptr;
  active_trace = nullptr;
}

void bindInstruments(py::module_& module) {
  Trace::site_of_caller = &siteOfCaller;
  set_eval_frame = py::object(
                       py::module_::import("torch._C")
                           .attr("_dynamo")
                           .attr("eval_frame")
                           .attr("set_eval_frame"))
                       .release();
  module.def("settings", locked(&settings));
  module.def("set_sampling", locked(&setSwitch<&Switches::sampling>));
  module.def(
      "set_ignore_small_tensors",
      locked(&setSwitch<&Switches::ignore_small_tensors>));
  module.def("set_profile", locked(&setSwitch<&Switches::profile>));
  module.def("timers", locked(&timers));
  module.def("reset_timers", locked(&resetTimers));
  module.def("open_log", locked(&openLog));
  module.def("set_logging", locked(&setLogging));
  module.def("write_to_log", locked(&writeToLog));
  module.def("close_log", locked(&closeLog));
  module.def("open_trace", locked(&openTrace));
  module.def("write_to_trace", locked(&writeToTrace));
  module.def("close_trace", locked(&closeTrace));
}

} // namespace torch::dtr
