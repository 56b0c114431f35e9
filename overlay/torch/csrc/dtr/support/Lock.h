#pragma once

namespace torch::dtr {

// Note [The runtime's lock]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// One recursive lock guards all state of the runtime. It is held while an ATen
// kernel runs, so that no other thread can evict its arguments or draw from its
// generator. It is never held around code that may wait for another thread:
// custom operators and collectives.
//
// Its holder may need the GIL (a deleter, a signal handler), and a thread with
// the GIL may need the lock (a tensor dies). So a thread that has to wait for
// the lock lets go of the GIL meanwhile.
class Lock {
 public:
  Lock() {
    acquire();
  }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;
  ~Lock() {
    release();
  }

  static void acquire();
  static bool tryAcquire();
  static void release();
  static bool heldByThisThread();

  // Called before the outermost release.
  static inline void (*before_release)() = nullptr;
};

// Whether Python code runs, or has run, on this thread.
bool isPythonThread();

} // namespace torch::dtr
