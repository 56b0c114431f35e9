#include <torch/csrc/dtr/observers/Log.h>

#include <algorithm>
#include <cmath>

namespace torch::dtr {
namespace {

// Nothing tells us when an unwatched storage dies, so we look now and then.
constexpr size_t kSweptPerCall = 16;

bool addOnce(std::vector<c10::StorageImpl*>& list, c10::StorageImpl* storage) {
  const bool is_new =
      std::find(list.begin(), list.end(), storage) == list.end();
  if (is_new) {
    list.push_back(storage);
  }
  return is_new;
}

std::string quotedName(uint64_t number) {
  return "\"x" + std::to_string(number) + '"';
}

// The reader wants these numbers as strings.
std::string decimalField(const std::string& key, int64_t number) {
  return ",\"" + key + "\":\"" + std::to_string(number) + '"';
}

std::string listField(
    const std::string& key,
    const std::vector<std::string>& items) {
  std::string text = ",\"" + key + "\":[";
  for (size_t i = 0; i < items.size(); ++i) {
    text += (i > 0 ? "," : "") + items[i];
  }
  return text + ']';
}

} // namespace

void Log::adopted(c10::StorageImpl* storage, const Buffer*) {
  if (entries_.count(storage) == 0) {
    const std::string name = assignName(storage);
    emit("CONSTANT", name, "");
    emitMemory(name, *storage);
  }
}

void Log::called(const CallEvent& call) {
  if (!call.managed) {
    return;
  }
  if (++calls_since_sweep_ * kSweptPerCall >= entries_.size()) {
    sweep();
  }
  std::vector<c10::StorageImpl*> made;
  std::vector<std::string> inputs;
  std::vector<std::string> mutated;
  std::vector<std::string> outgrown;
  std::vector<c10::StorageImpl*> written;
  for (const CallEvent::Argument& argument : call.arguments()) {
    c10::StorageImpl* storage = argument.storage;
    const auto entry = entries_.find(storage);
    // A factory is an unseen `empty`, and then a fill.
    if (!argument.read && entry == entries_.end()) {
      addOnce(made, storage);
      continue;
    }
    if (argument.written && addOnce(written, storage)) {
      if (entry != entries_.end() && entry->second.bytes != storage->nbytes()) {
        // A name has one size for life.
        made.push_back(storage);
        outgrown.push_back(nameOf(storage));
      } else {
        mutated.push_back(std::to_string(inputs.size()));
      }
    }
    inputs.push_back(nameOf(storage));
  }
  for (c10::StorageImpl* storage : call.results()) {
    if (entries_.count(storage) == 0) {
      addOnce(made, storage);
    }
  }

  const std::string op = '"' + call.name + '"';
  const std::string args = listField("ARGS", inputs);
  int64_t time = std::llround(call.seconds * 1e9);
  if (!made.empty()) {
    std::vector<std::string> outputs;
    for (c10::StorageImpl* storage : made) {
      outputs.push_back(assignName(storage));
    }
    emit(
        "CALL",
        op,
        args + listField("RESULT", outputs) +
            decimalField("TIME", std::exchange(time, 0)));
    for (size_t i = 0; i < made.size(); ++i) {
      emitMemory(outputs[i], *made[i]);
      emit("ALIAS", outputs[i], decimalField("ALIAS", -1));
    }
  }
  if (!mutated.empty()) {
    emit(
        "MUTATE",
        op,
        args + listField("MUTATE", mutated) + decimalField("TIME", time));
  }
  for (const std::string& old_name : outgrown) {
    emit("RELEASE", old_name, "");
  }
}

void Log::died(c10::StorageImpl* storage) {
  if (const auto it = entries_.find(storage); it != entries_.end()) {
    emit("RELEASE", quotedName(it->second.number), "");
    entries_.erase(it);
  }
}

void Log::sweep(bool all) {
  std::vector<std::pair<uint64_t, c10::StorageImpl*>> gone;
  for (const auto& [storage, entry] : entries_) {
    if (all || entry.storage.expired()) {
      gone.emplace_back(entry.number, storage);
    }
  }
  std::sort(gone.begin(), gone.end());
  for (const auto& [number, storage] : gone) {
    died(storage);
  }
  calls_since_sweep_ = 0;
}

std::string Log::assignName(c10::StorageImpl* storage) {
  using Weak = c10::weak_intrusive_ptr<c10::StorageImpl>;
  entries_.erase(storage);
  entries_.emplace(
      storage,
      Entry{Weak::reclaim_copy(storage), next_number_, storage->nbytes()});
  return quotedName(next_number_++);
}

std::string Log::nameOf(c10::StorageImpl* storage) {
  adopted(storage, nullptr);
  return quotedName(entries_.at(storage).number);
}

void Log::emit(
    const char* instruction,
    const std::string& name,
    std::string rest) {
  writer.write(
      std::string("{\"INSTRUCTION\":\"") + instruction + "\",\"NAME\":" + name +
      std::move(rest) + "}\n");
}

void Log::emitMemory(const std::string& name, const c10::StorageImpl& storage) {
  emit("MEMORY", name, decimalField("MEMORY", storage.nbytes()));
}

} // namespace torch::dtr
