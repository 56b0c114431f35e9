#pragma once

#include <c10/core/StorageImpl.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/dtr/observers/LineWriter.h>
#include <torch/csrc/dtr/runtime/Observer.h>

namespace torch::dtr {

// The original DTR's log of a program, which its simulator reads. A name stands
// for a storage, so views are not in it and no result is an alias. Needs the
// runtime's lock.
class Log final : public Observer {
 public:
  Log(int file, std::string path) : writer(file, std::move(path)) {}

  void check() override {
    writer.check();
  }
  void called(const CallEvent& call) override;
  // Names a storage that no logged call has made, unless it has a name.
  void adopted(c10::StorageImpl* storage, const Buffer*) override;
  void died(c10::StorageImpl* storage) override;
  // Releases the storages that have died unwatched, or else all of them.
  void sweep(bool all = false);

  LineWriter writer;

 private:
  struct Entry {
    // Keeps the address from naming another storage.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    uint64_t number;
    size_t bytes;
  };

  // These return and take names in their quotes.
  std::string assignName(c10::StorageImpl* storage);
  std::string nameOf(c10::StorageImpl* storage);
  void emit(const char* instruction, const std::string& name, std::string rest);
  void emitMemory(const std::string& name, const c10::StorageImpl& storage);

  ska::flat_hash_map<c10::StorageImpl*, Entry> entries_;
  uint64_t next_number_ = 0;
  size_t calls_since_sweep_ = 0;
};

} // namespace torch::dtr
