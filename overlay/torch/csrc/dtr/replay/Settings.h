#pragma once

// Note [Settings]
// ~~~~~~~~~~~~~~~
// A replay runs under the settings of its first run. Most belong to a thread,
// and are simply switched. The backends' flags and the default dtype belong to
// the process, where other threads would see the switch, and lose what they set
// meanwhile. So those are switched only if they differ, only for an operator
// that reads them, and only while every other thread stands still.

#include <torch/csrc/dtr/operators/Operator.h>

#include <memory>

namespace torch::dtr {

class Settings;

// Calls in a row share one object for as long as nothing changes.
std::shared_ptr<const Settings> captureSettings();

// Whether the process has these settings now, as far as a call reads them.
bool processHas(const Settings& settings, Reads reads);
void setForProcess(const Settings& settings, Reads reads);

// Gives this thread its part of the settings for a scope.
class ThreadSettingsGuard {
 public:
  explicit ThreadSettingsGuard(const Settings& settings);
  ThreadSettingsGuard(const ThreadSettingsGuard&) = delete;
  ThreadSettingsGuard& operator=(const ThreadSettingsGuard&) = delete;
  ~ThreadSettingsGuard();

 private:
  std::shared_ptr<const Settings> previous_;
  bool autocast_cache_;
};

} // namespace torch::dtr
