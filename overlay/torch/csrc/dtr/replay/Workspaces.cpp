#include <torch/csrc/dtr/replay/Workspaces.h>

#include <c10/util/Exception.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <exception>
#include <utility>

namespace torch::dtr {
namespace {

// No std::exception, so that nothing on its way catches it.
struct HiddenFailure {
  std::exception_ptr error;
};

thread_local Workspaces* running = nullptr;

} // namespace

Workspaces* Workspaces::current() {
  return running;
}

void Workspaces::run(c10::function_ref<void()> kernel) {
  const auto restore = c10::make_scope_exit(
      [previous = std::exchange(running, this)] { running = previous; });
  refused_.reset();
  try {
    kernel();
  } catch (const HiddenFailure& failure) {
    refused_.reset();
    std::rethrow_exception(failure.error);
  }
}

void Workspaces::replay(c10::function_ref<void()> kernel) {
  replaying_ = true;
  while (true) {
    try {
      return run(kernel);
    } catch (const c10::OutOfMemoryError&) {
      if (!refused_) {
        throw;
      }
      // Not cuDNN's, which would have gone on: cuBLAS on a new thread, say.
      granted_.push_back(*refused_);
    }
  }
}

void Workspaces::admit(size_t bytes) {
  if (replaying_ && !std::count(granted_.begin(), granted_.end(), bytes)) {
    refused_ = bytes;
    C10_THROW_ERROR(OutOfMemoryError, "torch.dtr: not the first run's engine");
  }
}

void Workspaces::grant(size_t bytes) {
  timing_ = false;
  if (!replaying_) {
    granted_.push_back(bytes);
  }
}

void Workspaces::fail(Failure failure) const {
  if (replaying_ || (failure == Failure::Budget && !timing_)) {
    throw HiddenFailure{std::current_exception()};
  }
  throw;
}

} // namespace torch::dtr
