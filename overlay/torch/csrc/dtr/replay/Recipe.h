#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/stack.h>
#include <torch/csrc/dtr/operators/Operator.h>
#include <torch/csrc/dtr/replay/Context.h>
#include <torch/csrc/dtr/replay/Settings.h>
#include <torch/csrc/dtr/replay/Workspaces.h>
#include <torch/csrc/dtr/storage/Buffer.h>
#include <torch/csrc/dtr/support/Stopwatch.h>
#include <torch/csrc/dtr/support/Turn.h>

#include <thread>

namespace torch::dtr {

using torch::jit::Stack;

inline c10::DispatchKeySet keysBelowOurs(c10::DispatchKeySet keys) {
  return keys &
      c10::DispatchKeySet(
             c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
}

// A tensor without its memory.
struct Geometry {
  explicit Geometry(const at::Tensor& tensor);
  at::Tensor over(c10::Storage storage) const;

  // The sizes, then the strides.
  c10::SmallVector<int64_t, 8> shape;
  int64_t offset;
  size_t storage_bytes;
  // They carry the conjugate and negative bits.
  c10::DispatchKeySet keys;
  caffe2::TypeMeta dtype;
  c10::Device device;
  // Some kernels choose their algorithm by it.
  bool requires_grad;
};

// The state of a generator before a random operator drew from it.
struct RandomState {
  // The one that a random operator draws from.
  static at::Generator generatorOf(
      c10::ArrayRef<c10::IValue> arguments,
      c10::Device device);
  explicit RandomState(at::Generator generator);

  at::Generator generator;
  at::Generator state;
};

// Runs the backend's kernel without the lock, and with the operators inside it
// unseen. Returns what a convolution's replay needs; see Note [cuDNN's
// workspaces].
std::unique_ptr<Workspaces>
runKernel(const Operator& op, c10::DispatchKeySet keys, Stack& stack);

// One ATen call, with all that it takes to give the same bits again. It holds
// no tensor of the program, only values and geometry.
class Recipe final : public Call {
 public:
  struct Argument {
    Geometry geometry;
    // Counted over the tensors among the arguments.
    uint32_t position;
    Role role;
    // Index into `inputs`; -1 if its contents do not matter.
    int32_t input = -1;
    // An earlier argument that is the very same tensor, or -1.
    int32_t same_as = -1;
  };

  // Where an output is found after the call.
  struct Source {
    // The index of a written argument, or else a position among the results.
    bool written;
    uint32_t index;
  };

  // `arguments` in the order of their positions. Other tensors in `values`,
  // which are wrapped numbers, are kept as they are.
  Recipe(
      ReplayContext& context,
      const Operator& op,
      c10::DispatchKeySet keys,
      c10::ArrayRef<c10::IValue> values,
      std::vector<Argument> arguments,
      c10::Device device,
      std::shared_ptr<const Settings> settings);

  bool replay() override;

  c10::SmallVector<Source, 3> sources;
  std::unique_ptr<RandomState> random_state;
  std::unique_ptr<Workspaces> workspaces;
  // Whether `cost` came from a clock.
  bool timed = false;

 private:
  struct Outcome {
    std::vector<at::Tensor> arguments;
    Stack results;
    double seconds;
  };

  template <class Replace>
  Stack replaceArguments(
      c10::ArrayRef<c10::IValue> values,
      const Replace& replace) const;
  std::vector<at::Tensor> makeArguments();
  c10::Storage makeWritable(const Argument& argument);
  Buffer& inputOf(const Argument& argument) const;
  void checkReplayable() const;
  MemPoolId memPool() const;
  Turn::Claims claims() const;
  bool isDue() const;
  Outcome compute(bool alone);
  // Returns the seconds that it took.
  double run(Stack& stack, bool alone);
  bool deliver(const Outcome& outcome);

  ReplayContext& context_;
  const Operator& op_;
  const c10::DispatchKeySet keys_;
  const std::vector<Argument> arguments_;
  const Stack values_;
  const std::shared_ptr<const Settings> settings_;
  const Reads reads_;
  const uint32_t forks_ = context_.forks;
  const c10::Device device_;
  std::optional<c10::Stream> stream_;
  // Set if the algorithm is remembered by one thread only.
  std::optional<std::thread::id> thread_;
};

} // namespace torch::dtr
