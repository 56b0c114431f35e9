#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace torch::dtr {

// Writes text to a file from a thread of its own, through a bounded queue. That
// thread takes neither the GIL nor the runtime's lock, so anyone may wait for
// it.
class LineWriter {
 public:
  // Takes over the open file. `path` is for messages.
  LineWriter(int file, std::string path);
  LineWriter(const LineWriter&) = delete;
  LineWriter& operator=(const LineWriter&) = delete;
  ~LineWriter();

  // Waits only while the queue is full. A deleter may call it: a failure is
  // left for check(), and what comes after one is dropped.
  void write(std::string_view lines);
  // Throws, once, if the file could not be written.
  void check();
  // Waits until the queue is in the file, and checks.
  void flush();

 private:
  void drain();

  const int file_;
  const std::string path_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string queue_;
  bool writing_ = false;
  // Somebody waits, so even a short queue is written at once.
  bool awaited_ = false;
  bool closing_ = false;
  int error_ = 0;
  bool reported_ = false;
  std::thread thread_{[this] { drain(); }};
};

} // namespace torch::dtr
