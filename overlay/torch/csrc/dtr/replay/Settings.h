#pragma once

#include <memory>

namespace torch::dtr {

// The settings of the process and of the calling thread that can change what an
// operator computes: precision flags, backends, grad mode, autocast, threads.
class Settings;

// Calls in a row share one object for as long as nothing changes.
std::shared_ptr<const Settings> captureSettings();

// Brings captured settings back for a scope.
class SettingsGuard {
 public:
  explicit SettingsGuard(const Settings& settings);
  SettingsGuard(const SettingsGuard&) = delete;
  SettingsGuard& operator=(const SettingsGuard&) = delete;
  ~SettingsGuard();

 private:
  std::shared_ptr<const Settings> previous_;
  bool autocast_cache_;
};

} // namespace torch::dtr
