// The first run of an opaque call, and of an operator inside one. See Note
// [Opaque calls].

#include <torch/csrc/dtr/dispatch/Invocation.h>

#include <ATen/Context.h>
#include <c10/util/ScopeExit.h>

namespace torch::dtr {
namespace {

constexpr int kStrikes = 3;

using RandomStates = c10::SmallVector<RandomState, 2>;

// The generators that a kernel on the device may draw from unasked.
RandomStates defaultStates(c10::Device device) {
  RandomStates states;
  states.emplace_back(at::globalContext().defaultGenerator(c10::kCPU));
  if (device.is_cuda()) {
    states.emplace_back(at::globalContext().defaultGenerator(device));
  }
  return states;
}

} // namespace

void Invocation::enterEnclosure(Enclosure& enclosure) {
  for (const Operand& operand : operands_) {
    // Memory from NumPy, say, is not seen to be made, and is left to the trial.
    if (operand.role != Role::Shape &&
        (operand.buffer != nullptr || Buffer::canWatch(*operand.storage))) {
      enclosure.touch(*operand.storage, isWrite(operand.role));
    }
  }
  if (const char* reason = op_.whyKept(values_, device_);
      reason != kUninitialized) {
    enclosure.keep(reason);
  }
  if (generator_.defined()) {
    const bool is_default =
        generator_ == at::globalContext().defaultGenerator(generator_.device());
    enclosure.keep(is_default ? nullptr : kOwnRandomness);
    enclosure.generators.insert(generator_.unsafeGetGeneratorImpl());
  }
}

void Invocation::leaveEnclosure(Enclosure& enclosure) {
  for (c10::StorageImpl* storage : storagesOf(results())) {
    const auto is_read = [&](const Operand& operand) {
      return operand.storage == storage && !isWrite(operand.role);
    };
    if (std::none_of(operands_.begin(), operands_.end(), is_read) &&
        enclosure.arguments.count(addressOf(storage)) == 0) {
      enclosure.own.insert(addressOf(storage));
    }
  }
  if (why_kept_ != kNotPlain) {
    enclosure.modelled_cost += op_.modelCost(values_, results(), device_);
  }
}

void Invocation::heedVerdict() {
  verdict_ = &runtime_.trials.of(op_, values_);
  keep(verdict_->why_kept);
  for (const Operand& operand : operands_) {
    if (verdict_->writes && (*verdict_->writes)[operand.position]) {
      storages_.handOut(operand.storage, Exposure::None);
    }
  }
}

std::vector<uint64_t> Invocation::digestArguments() const {
  std::vector<uint64_t> digests;
  for (const Operand& operand : operands_) {
    digests.push_back(operand.tensor ? digestOf(*operand.tensor) : 0);
  }
  return digests;
}

void Invocation::noteWrites(const std::vector<uint64_t>& before) {
  const std::vector<uint64_t> after = digestArguments();
  std::vector<bool>& writes =
      verdict_->writes.emplace(operands_.back().position + 1, false);
  for (size_t i = 0; i < operands_.size(); ++i) {
    if (before[i] == after[i]) {
      continue;
    }
    writes[operands_[i].position] = true;
    keep(verdict_->why_kept = kUndeclaredWrite);
    if (Buffer* buffer = operands_[i].buffer; buffer && buffer->storage()) {
      buffer->lost = buffer->producer == nullptr;
      storages_.handOutLate(*buffer);
    }
  }
}

void Invocation::runOpaque() {
  Enclosure enclosure;
  for (const Operand& operand : operands_) {
    enclosure.arguments.insert(addressOf(operand.storage));
  }
  for (const at::Tensor& tensor : extras_.own) {
    for (c10::StorageImpl* storage : storagesOf(tensor)) {
      enclosure.own.insert(addressOf(storage));
    }
  }
  const bool inspects = !op_.trusted && !verdict_->writes && !operands_.empty();
  const auto digests = inspects ? digestArguments() : std::vector<uint64_t>();
  const auto states = op_.launch ? RandomStates() : defaultStates(device_);
  using Modes = at::impl::PythonTorchFunctionTLS;
  function_modes_ = std::make_unique<Modes>(Modes::get_state());

  bool changed_state = false;
  const Stopwatch stopwatch;
  {
    const auto leave = c10::make_scope_exit(
        [outer = std::exchange(thread_state.enclosure, &enclosure)] {
          thread_state.enclosure = outer;
        });
    const auto kernel = [&] { runKernel(op_, keys_, stack_); };
    if (device_.is_cuda() && !verdict_->tried && why_kept_ == nullptr &&
        !op_.launch) {
      changed_state = runtime_.trials.changes_state(kernel);
    } else {
      kernel();
    }
  }
  cost_ = timed_ ? stopwatch.seconds() : enclosure.modelled_cost;

  if (inspects) {
    noteWrites(digests);
  }
  for (const RandomState& state : states) {
    if (state.hasAdvanced() ||
        enclosure.generators.count(state.generator.unsafeGetGeneratorImpl())) {
      keep(random_state_ != nullptr ? "it draws from two generators" : nullptr);
      random_state_ = std::make_unique<RandomState>(state);
    }
  }
  for (c10::StorageImpl* storage : storagesOf(results())) {
    // A result that was there before is a cache of its own.
    if (Buffer::canWatch(*storage) || storages_.find(storage) != nullptr) {
      enclosure.touch(*storage, /*write=*/false);
    }
  }
  keep(enclosure.why_kept);
  doubted_ = !op_.trusted || enclosure.calls_custom_operator;
  if (doubted_ && changed_state) {
    keep(kHiddenState);
  }
  if (!doubted_ || (changed_state && ++verdict_->strikes == kStrikes)) {
    verdict_->tried = true;
    verdict_->why_kept = doubted_ ? kHiddenState : nullptr;
  }
}

// The outputs are locked meanwhile, and so nothing leans on the recipe yet.
void Invocation::tryRecipe() {
  if (verdict_->tried) {
    return;
  }
  Graph& graph = runtime_.graph;
  auto& recipe = static_cast<Recipe&>(*recorded_);
  ++recipe.owners;
  for (const Output& output : outputs_) {
    graph.lock(*output.buffer);
  }
  const auto conclude = c10::make_scope_exit([&] {
    const char* reason = verdict_->tried ? verdict_->why_kept : kUntried;
    for (const Output& output : outputs_) {
      if (reason != nullptr) {
        storages_.keep(*output.buffer, reported_reason_ = reason);
        recorded_ = nullptr;
      }
      graph.unlock(*output.buffer);
    }
    graph.letGo(recipe);
  });
  const std::vector<uint64_t> first = recipe.digestsOf(results());
  try {
    verdict_->why_kept = runtime_.trials.run(
        op_.name, device_, cost_, [&] { return recipe.rehearse() == first; });
    verdict_->tried = true;
  } catch (const c10::OutOfMemoryError&) {
    // The call itself has succeeded, and a later one may find more room.
  }
}

} // namespace torch::dtr
