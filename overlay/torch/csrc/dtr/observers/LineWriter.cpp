#include <torch/csrc/dtr/observers/LineWriter.h>

#include <c10/util/Exception.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <utility>

namespace torch::dtr {
namespace {

constexpr size_t kMaxQueuedBytes = 1 << 20;
// Waking the writer for each line would cost more than making the line. This is
// also the most that a killed process loses.
constexpr std::chrono::milliseconds kInterval(100);

// Returns errno, or 0.
int writeAll(int file, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(file, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

} // namespace

LineWriter::LineWriter(int file, std::string path)
    : file_(file), path_(std::move(path)) {}

LineWriter::~LineWriter() {
  {
    const std::lock_guard guard(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
  ::close(file_);
}

void LineWriter::write(std::string_view lines) {
  std::unique_lock lock(mutex_);
  if (queue_.size() >= kMaxQueuedBytes) {
    awaited_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return queue_.empty(); });
  }
  if (error_ == 0) {
    queue_ += lines;
  }
}

void LineWriter::check() {
  const std::lock_guard guard(mutex_);
  TORCH_CHECK(
      error_ == 0 || std::exchange(reported_, true),
      "torch.dtr could not write ",
      path_,
      ": ",
      std::generic_category().message(error_),
      ". The file is cut off, and nothing more goes into it.");
}

void LineWriter::flush() {
  {
    std::unique_lock lock(mutex_);
    awaited_ = true;
    changed_.notify_all();
    changed_.wait(lock, [&] { return queue_.empty() && !writing_; });
  }
  check();
}

void LineWriter::drain() {
  std::string batch;
  std::unique_lock lock(mutex_);
  while (!closing_ || !queue_.empty()) {
    changed_.wait_for(lock, kInterval, [&] { return awaited_ || closing_; });
    awaited_ = false;
    batch.clear();
    batch.swap(queue_);
    if (error_ == 0) {
      writing_ = true;
      changed_.notify_all();
      lock.unlock();
      const int error = writeAll(file_, batch);
      lock.lock();
      error_ = error;
      writing_ = false;
    }
    changed_.notify_all();
  }
}

} // namespace torch::dtr
