#include <torch/csrc/dtr/storage/Hold.h>

#include <torch/csrc/dtr/storage/Unallocated.h>
#include <torch/csrc/dtr/support/Enclosure.h>
#include <torch/csrc/dtr/support/Lock.h>

namespace torch::dtr {

Hold::~Hold() {
  if (held_.empty() && !turn_) {
    return;
  }
  const Lock lock;
  turn_.reset();
  for (Buffer* buffer : held_) {
    if (buffer != nullptr) {
      buffer->endAccess();
      storages_.graph.unlock(*buffer);
    }
  }
}

// While we restore or wait, another thread may write to a storage, which gives
// it a new buffer. So we go round until a turn begins with nothing missing.
void Hold::take() {
  while (true) {
    turn_.emplace(claims_, this);
    first_current_ = held_.size();
    std::vector<Value*> missing;
    for (const Turn::Claim& claim : claims_) {
      // What is no storage is not found.
      add(storages_.find(
          static_cast<c10::StorageImpl*>(const_cast<void*>(claim.resource))));
      if (held_.back() != nullptr && !held_.back()->resident() &&
          !isUnallocated(*held_.back()) &&
          !std::count(left_.begin(), left_.end(), &claim - claims_.begin())) {
        missing.push_back(held_.back());
      }
    }
    if (missing.empty()) {
      break;
    }
    turn_.reset();
    storages_.history.restore(missing);
  }
  // See Note [Streams].
  for (size_t place = 0; place < claims_.size(); ++place) {
    if (Buffer* buffer = (*this)[place]) {
      if (isUnallocated(*buffer)) {
        allocate(storages_, *buffer);
      }
      storages_.streams.catchUp(buffer->device());
      buffer->noteReader();
    }
  }
}

void Hold::add(Buffer* buffer) {
  held_.push_back(buffer);
  if (buffer != nullptr) {
    storages_.graph.lock(*buffer);
    buffer->beginAccess();
    buffer->blank = false;
    // What an opaque call makes is not watched, but its address may come again.
    if (Enclosure* enclosure = thread_state.enclosure) {
      enclosure->own.erase(buffer->data());
    }
  }
}

} // namespace torch::dtr
