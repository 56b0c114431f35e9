#include <Python.h>

#include <torch/csrc/dtr/support/Lock.h>

#include <mutex>

namespace torch::dtr {
namespace {

// Not a recursive_mutex, whose owner has another thread id after a fork.
std::mutex mutex;
thread_local int depth = 0;

} // namespace

void Lock::acquire() {
  if (tryAcquire()) {
    return;
  }
  PyThreadState* state =
      Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : nullptr;
  mutex.lock();
  depth = 1;
  if (state != nullptr) {
    PyEval_RestoreThread(state);
  }
}

bool Lock::tryAcquire() {
  if (depth == 0 && !mutex.try_lock()) {
    return false;
  }
  ++depth;
  return true;
}

void Lock::release() {
  if (depth == 1) {
    before_release();
  }
  if (--depth == 0) {
    mutex.unlock();
  }
}

bool Lock::heldByThisThread() {
  return depth > 0;
}

bool isPythonThread() {
  return PyGILState_GetThisThreadState() != nullptr;
}

} // namespace torch::dtr
