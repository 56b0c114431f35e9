#pragma once

#include <chrono>
#include <optional>

namespace torch::dtr {

// The host's time since it was made.
class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(Clock::now() - start_).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point start_ = Clock::now();
};

// Adds the time of a scope to a total, if it is on.
class Timer {
 public:
  Timer(bool on, double& total) : total_(total) {
    if (on) {
      stopwatch_.emplace();
    }
  }
  ~Timer() {
    total_ += stopwatch_ ? stopwatch_->seconds() : 0;
  }

 private:
  double& total_;
  std::optional<Stopwatch> stopwatch_;
};

} // namespace torch::dtr
