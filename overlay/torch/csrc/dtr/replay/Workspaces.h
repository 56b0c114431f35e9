#pragma once

// Note [cuDNN's workspaces]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// cuDNN runs a convolution with the first engine whose workspace it can
// allocate, and each thread remembers that engine. Engines differ in their
// bits, so an OutOfMemoryError is not only an error here, but a choice:
//
// - A first run sees a failure where stock PyTorch would: when the card has no
//   room. A budget's refusal is carried past cuDNN to the program. Only under
//   cudnn.benchmark, while it is timing engines for new shapes, does it also
//   learn that the budget has no room; it has nothing to keep to yet.
// - A replay is refused every size that the first run did not get, which leads
//   any thread to the first run's engine. It sees no other failure.

#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <optional>

namespace torch::dtr {

// The allocations on a GPU of one convolution.
class Workspaces {
 public:
  // Those of the convolution that this thread is running, or null.
  static Workspaces* current();

  void run(c10::function_ref<void()> kernel);
  // May call the kernel more than once.
  void replay(c10::function_ref<void()> kernel);

  // The rest is for the allocator.
  enum class Failure : uint8_t { Budget, Card };

  // cuDNN has asked how much memory there is, as it does before it times.
  void beginTiming() {
    timing_ = true;
  }
  // Throws OutOfMemoryError if a replay must do without this size.
  void admit(size_t bytes);
  void grant(size_t bytes);
  // Rethrows the current exception, to cuDNN or past it.
  [[noreturn]] void fail(Failure failure) const;

 private:
  c10::SmallVector<size_t, 4> granted_;
  std::optional<size_t> refused_;
  bool replaying_ = false;
  bool timing_ = false;
};

} // namespace torch::dtr
