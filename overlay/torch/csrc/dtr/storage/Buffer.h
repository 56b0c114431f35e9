#pragma once

#include <c10/core/Event.h>
#include <c10/core/ScalarType.h>
#include <c10/core/Storage.h>
#include <c10/core/Stream.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/dtr/storage/Allocators.h>
#include <torch/csrc/dtr/support/ThreadState.h>

#include <optional>

namespace at {
class Tensor;
}

namespace torch::dtr {

class Storages;

// Who asked for a storage to be managed. It passes from inputs to results, the
// later entry winning.
enum class Owner : uint8_t {
  // An ordinary tensor, watched because recorded calls have read it.
  Nobody,
  // Until the outermost block ends.
  Block,
  // Tensor.checkpoint(): for life.
  User,
};

// What must not be taken from a storage, even once a replayable call has
// overwritten it.
enum class Pin : uint8_t {
  None,
  // It is never evicted.
  Value,
  // Nor moved: others may know where it is.
  Address,
};

// What the program uses a storage for, as far as its calls show.
enum class Purpose : uint8_t { Unknown, Weight, OptimizerState };

// What a storage keeps across writes.
struct Traits {
  Owner owner = Owner::Nobody;
  Pin pin = Pin::None;
  // A parameter's gradient, or computed from one by an optimizer.
  bool gradient = false;
  MemPoolId mem_pool;
  // Why it is kept, for a gradient from a compiled graph or a GPU's racing
  // kernel, or one computed from such. Recipes of the rest of the pass would
  // keep every one of them alive.
  const char* taint = nullptr;
  Purpose purpose = Purpose::Unknown;
};

// Of a value, as it was evicted. See Note [Fingerprints].
struct Fingerprint {
  // On a GPU.
  std::shared_ptr<const char> sample;
  // On the host.
  uint64_t hash = 0;
  uint32_t epoch = 0;
  uint16_t stride = 0;
  // It is of all the value as it was made, and is not taken again.
  bool whole = false;
};

// Note [Watching a storage]
// ~~~~~~~~~~~~~~~~~~~~~~~~~
// Tensors are left as they are; all state hangs on the storage, so views need
// no bookkeeping. While a Buffer watches a storage it owns the memory, and the
// storage holds a stand-in with the same address, which tells us three things:
//
// - That the storage died, through the stand-in's deleter.
// - That code outside the dispatcher took a mutable pointer: the "tripwire",
//   which is off while a kernel has the storage as an argument. From 2.13 it is
//   a materializer and fires before the write. Older releases can only show
//   afterwards, through copy-on-write, that it happened.
// - Nothing, when evicted: then any access to the pointer throws.
class Buffer final : public Value {
 public:
  // Memory that belongs to no storage.
  Buffer(c10::DataPtr data, size_t bytes);
  // Starts watching. With `in_use`, as if after beginAccess().
  Buffer(const c10::Storage& storage, bool in_use);
  ~Buffer() override;

  // False for memory that others can write without going through the storage.
  static bool canWatch(c10::StorageImpl& storage);
  // The deleter of a slice of another storage, which is how weights are mapped
  // from a file. Only Python makes those, so the module sets this.
  static inline c10::DeleterFnPtr slice_deleter = nullptr;
  // The buffer that a storage's pointer stands in for, if it is a stand-in.
  static Buffer* behind(const c10::DataPtr& pointer);
  // The buffer that owns a block of a GPU's memory, if any does.
  static Buffer* onDeviceAt(void* block);

  // Null once the storage is dead or no longer watched.
  c10::StorageImpl* storage() const {
    return storage_;
  }
  c10::Device device() const {
    return device_;
  }
  void* data() const {
    return data_.get();
  }

  // Gives the memory back to the storage and stops watching. False, with
  // nothing done, if another thread is destroying the storage.
  bool unwatch();
  c10::DataPtr takeBytes() {
    return exchangeBytes({});
  }
  void setBytes(c10::DataPtr data);
  void dropBytes() override;
  void refresh() override;
  // Whether it may be given a copy of its bytes in place of them.
  bool canMove() const {
    return locks == 0 && traits.pin != Pin::Address &&
        (storage_ == nullptr || traits.owner != Owner::Nobody);
  }

  // Whether a result of the current stream may have its memory.
  bool canBequeath() const;
  // Stops watching a storage that is lent. May delete it.
  void endLoan();

  // Makes every stream wait for `in_transit`.
  void awaitTransit();
  // The current stream is about to use it. See Note [Streams].
  void noteReader();

  // Switch the tripwire off and on again. They nest.
  void beginAccess();
  void endAccess();

  const char* whyKept() const {
    return kept_because != nullptr ? kept_because : "it is kept";
  }

  // Its name in a trace.
  const uint64_t id = next_id_++;
  Traits traits;
  // Why it has no producer, for messages.
  const char* kept_because = nullptr;
  // The stream that computed it, or first read it; none on the host.
  const std::optional<c10::Stream> stream;
  // It is a parameter that had no gradient when it was last used.
  bool awaits_gradient = false;
  // Nothing has touched it since `empty` made it. See Note [Blank tensors].
  bool blank = false;
  // See Note [Unallocated blanks].
  bool unallocated = false;
  // A raw write may have changed it before we could take a copy.
  bool lost = false;
  // Whether its recipe sets every byte.
  bool comparable = false;
  Fingerprint fingerprint;
  // Its hash, while it is lent. See Note [Loans].
  std::optional<uint64_t> loan;
  // The end of a copy to the host, or of one that is `arriving` from there.
  std::shared_ptr<c10::Event> in_transit;
  bool arriving = false;
  // Greater for one that was held later.
  uint64_t used_at = id;
  // Where dropBytes() is to leave the memory.
  c10::DataPtr* heir = nullptr;

 private:
  static void onDeath(void* buffer);
  c10::DataPtr exchangeBytes(c10::DataPtr data);
  bool retainStorage();
  void install();
  void uninstall();
  void arm();
  void disarm();
  bool tripped() const;

  // Upstream's callbacks have no room for it. Storages sets it.
  static inline Storages* watcher_ = nullptr;
  static inline uint64_t next_id_ = 0;
  c10::DataPtr data_;
  const c10::Device device_;
  c10::StorageImpl* storage_ = nullptr;
  // Keeps `storage_` valid, though not alive.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> weak_storage_;
  // The other streams that have read these bytes.
  std::vector<c10::Stream> readers_;
  uint32_t accesses_ = 0;
  bool armed_ = false;
  // Before 2.13: the copy-on-write stand-in, while the tripwire is off.
  c10::DataPtr spare_wire_;

  friend class Storages;
  friend struct Tripwire;
};

// Null if the storage is evicted. It trips no wire.
inline void* addressOf(c10::StorageImpl* storage) {
  return storage->_mutable_data_ptr_no_checks().get();
}

// Operators in its scope are seen by no mode, nor by autograd or ourselves.
class Unseen {
 public:
  Unseen();

 private:
  const c10::impl::ForceDispatchKeyGuard backend_only_;
  const FlagGuard in_kernel_{thread_state.in_kernel};
};

// A vector of all that the storage holds.
at::Tensor tensorOver(c10::Storage storage, c10::ScalarType type);
// Gives all of a blank tensor's storage what `empty` might have left there.
void fillBlank(const at::Tensor& tensor);
// Memory from the device's allocator, and so within the budget.
c10::Allocator* allocatorFor(c10::Device device);
c10::DataPtr allocateBytes(c10::Device device, size_t bytes);
// On the current stream.
void copyInto(void* target, const void* source, c10::Device, size_t bytes);
// Likewise. The copy is aligned as the source is: BLAS results can
// depend on that.
c10::DataPtr copyBytes(const void* source, c10::Device device, size_t bytes);

} // namespace torch::dtr
