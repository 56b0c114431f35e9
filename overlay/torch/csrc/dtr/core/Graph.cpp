#include <torch/csrc/dtr/core/Graph.h>

#include <algorithm>
#include <utility>

namespace torch::dtr {

Value& Graph::add(std::unique_ptr<Value> value) {
  value->last_used = now_;
  values_.assign(*value, true);
  return *value.release();
}

void Graph::record(
    std::unique_ptr<Call> owned,
    const std::vector<Value*>& inputs,
    std::vector<Value*> outputs) {
  owned->inputs.resize(inputs.size());
  Call* call = owned.release();
  call->order = next_order_++;
  ++call_count_;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Value* input = inputs[i];
    Use& use = call->inputs[i];
    use = {call, input, nullptr, input->uses};
    if (use.next != nullptr) {
      use.next->previous = &use;
    }
    input->uses = &use;
  }
  call->outputs = std::move(outputs);
  call->owners = call->outputs.size();
  for (Value* output : call->outputs) {
    output->producer = call;
    setState(*output, output->live(), output->resident());
  }
}

void Graph::release(Value& value) {
  setState(value, /*live=*/false, value.resident());
  if (value.resident() && value.producer != nullptr && !value.needed()) {
    dropBytes(value);
  }
  enqueue(value);
  collect();
}

void Graph::surrender(Value& value) {
  setState(value, /*live=*/false, /*resident=*/false);
}

void Graph::seal(Value& value) {
  unlinkProducer(value);
  setState(value, value.live(), value.resident());
  collect();
}

bool Graph::evict(Value& value) {
  lock(value);
  const bool possible =
      value.locks == 1 && value.resident() && value.producer != nullptr;
  if (possible) {
    dropBytes(value);
  }
  unlock(value);
  return possible;
}

void Graph::lock(Value& value) {
  ++value.locks;
  value.refresh();
}

void Graph::unlock(Value& value) {
  --value.locks;
  value.last_used = now_;
  if (value.needed()) {
    return;
  }
  // An intermediate of a replay stays while it shortens another one.
  if (value.resident() && value.producer != nullptr &&
      downstreamCost(value, 0) == 0) {
    dropBytes(value);
  }
  enqueue(value);
  collect();
}

bool Graph::mayOverwrite(const Value& input) const {
  return !input.live() && input.producer != nullptr && input.locks == 1 &&
      input.planned_uses == 1;
}

const std::vector<Value*>& Graph::candidates(Pool pool) {
  return pools(pool).candidates.values();
}

Graph::PoolState& Graph::pools(Pool pool) {
  if (pool >= pools_.size()) {
    pools_.resize(pool + 1);
  }
  return pools_[pool];
}

// Every change to a value ends here, which keeps the sets and totals true.
void Graph::setState(Value& value, bool live, bool resident) {
  PoolState& pool = pools(value.pool);
  const bool replayable = value.producer != nullptr;
  const State state = stateOf(live, resident, replayable);
  const auto change = [&](State counted) {
    return value.footprint() * ((state == counted) - (value.state == counted));
  };
  pool.evicted_bytes += change(State::Evicted);
  orphan_bytes_ += change(State::Orphan);
  const size_t gained =
      value.bytes * replayable_.assign(value, live && replayable);
  replayable_bytes_ += gained;
  pool.replayable_bytes += gained;
  pool.candidates.assign(value, resident && replayable);
  value.state = state;
}

void Graph::dropBytes(Value& value) {
  setState(value, value.live(), /*resident=*/false);
  value.dropBytes();
}

void Graph::disown(Call& call) {
  if (--call.owners > 0) {
    return;
  }
  for (Use& use : call.inputs) {
    (use.previous != nullptr ? use.previous->next : use.value->uses) = use.next;
    if (use.next != nullptr) {
      use.next->previous = use.previous;
    }
    enqueue(*use.value);
  }
  --call_count_;
  delete &call;
}

void Graph::unlinkProducer(Value& value) {
  if (Call* call = std::exchange(value.producer, nullptr)) {
    *std::find(call->outputs.begin(), call->outputs.end(), &value) = nullptr;
    disown(*call);
  }
}

void Graph::enqueue(Value& value) {
  if (!value.queued && !value.needed() && value.uses == nullptr) {
    value.queued = true;
    suspects_.push_back(&value);
  }
}

void Graph::collect() {
  // Freeing bytes can free another storage, and so come back here.
  if (std::exchange(collecting_, true)) {
    return;
  }
  while (!suspects_.empty()) {
    Value* value = suspects_.back();
    suspects_.pop_back();
    value->queued = false;
    if (!value->needed() && value->uses == nullptr) {
      unlinkProducer(*value);
      setState(*value, /*live=*/false, /*resident=*/false);
      values_.assign(*value, false);
      delete value;
    }
  }
  collecting_ = false;
}

} // namespace torch::dtr
