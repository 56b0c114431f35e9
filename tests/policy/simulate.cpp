// Runs a recorded graph through the real Graph and Policy, without PyTorch.
//
//   simulate LIMIT < GRAPH
//
// prints the peak in bytes, the cost of first runs, that of replays, and the
// number of replays; or "out of memory". graphs.py describes the input.

#include <torch/csrc/dtr/core/Policy.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <unordered_map>

namespace {

using namespace torch::dtr;

struct Machine {
  void allocate(size_t bytes) {
    while (used + bytes > limit) {
      Value* victim = policy.pickVictim(0);
      if (victim == nullptr) {
        throw NoProgress("nothing to evict");
      }
      graph.evict(*victim);
    }
    used += bytes;
    peak = std::max(peak, used);
  }

  Graph graph;
  Policy policy{graph};
  size_t limit = 0;
  size_t used = 0;
  size_t peak = 0;
  size_t replays = 0;
  double first_cost = 0;
  double replay_cost = 0;
};

Machine& machine = *new Machine();

struct Bytes final : Value {
  explicit Bytes(size_t bytes) : Value(0, bytes), held(bytes) {}
  ~Bytes() override {
    dropBytes();
  }
  void dropBytes() override {
    machine.used -= held;
    held = 0;
  }
  size_t held;
};

struct Step final : Call {
  bool replay() override {
    if (in_place && machine.graph.mayOverwrite(*inputs[0].value)) {
      inputs[0].value->dropBytes();
      machine.graph.surrender(*inputs[0].value);
    }
    machine.allocate(total_bytes);
    machine.used -= total_bytes;
    for (Value* output : outputs) {
      if (isMissing(output)) {
        machine.used += static_cast<Bytes*>(output)->held = output->bytes;
      }
    }
    machine.replay_cost += cost;
    ++machine.replays;
    return true;
  }
  bool in_place = false;
  size_t total_bytes = 0;
};

template <class T>
T read() {
  T value{};
  std::cin >> value;
  return value;
}

std::unordered_map<size_t, Value*> values;

void runCall() {
  Graph& graph = machine.graph;
  auto step = std::make_unique<Step>();
  const bool in_place = step->in_place = read<bool>();
  step->backward = read<bool>();
  step->cost = read<double>();
  std::vector<Value*> inputs(read<size_t>());
  for (Value*& input : inputs) {
    graph.lock(*(input = values.at(read<size_t>())));
  }
  graph.restore(inputs);
  bool replayable = true;
  if (in_place) {
    replayable = inputs[0]->producer != nullptr;
    inputs[0]->dropBytes();
    graph.surrender(*inputs[0]);
  }
  graph.advance(step->cost);
  machine.first_cost += step->cost;
  std::vector<Value*> outputs(read<size_t>());
  for (Value*& output : outputs) {
    Value*& named = values[read<size_t>()];
    const auto bytes = read<size_t>();
    machine.allocate(bytes);
    step->total_bytes += bytes;
    named = output = &graph.add(std::make_unique<Bytes>(bytes));
  }
  if (replayable && !outputs.empty()) {
    graph.record(std::move(step), inputs, outputs);
  }
  for (Value* input : inputs) {
    graph.unlock(*input);
  }
}

void keep(Value& value) {
  machine.graph.lock(value);
  machine.graph.restore({&value});
  machine.graph.seal(value);
  machine.graph.unlock(value);
}

} // namespace

int main(int /*argc*/, char** argv) {
  machine.limit = std::stoull(argv[1]);
  try {
    for (std::string event; std::cin >> event;) {
      if (event == "constant") {
        values[read<size_t>()] = &machine.graph.add(std::make_unique<Bytes>(0));
      } else if (event == "keep") {
        keep(*values.at(read<size_t>()));
      } else if (event == "free") {
        machine.graph.release(*values.at(read<size_t>()));
      } else {
        runCall();
      }
    }
  } catch (const NoProgress&) {
    std::cout << "out of memory\n";
    return 0;
  }
  std::cout << machine.peak << ' ' << machine.first_cost << ' '
            << machine.replay_cost << ' ' << machine.replays << '\n';
}
