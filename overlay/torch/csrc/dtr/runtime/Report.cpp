#include <torch/csrc/dtr/runtime/Report.h>

#include <iomanip>
#include <map>
#include <sstream>

namespace torch::dtr {
namespace {

std::string formatBytes(int64_t bytes) {
  constexpr const char* kUnits[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  double amount = bytes;
  size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < std::size(kUnits); ++unit) {
    amount /= 1024;
  }
  std::ostringstream text;
  text << std::fixed << std::setprecision(unit == 0 ? 0 : 2) << amount << ' '
       << kUnits[unit];
  return text.str();
}

// What stays in a pool once all else is evicted, a line for each reason.
std::string describeKept(const Storages& storages, Pool pool, int64_t used) {
  std::map<std::string, int64_t> reasons;
  for (const Buffer* buffer : storages.buffers()) {
    if (buffer->pool != pool || !buffer->resident() ||
        buffer->traits.owner == Owner::Nobody) {
      continue;
    }
    const char* reason = buffer->producer != nullptr
        ? "the running operator needs it"
        : buffer->whyKept();
    reasons[reason] += buffer->bytes;
    used -= buffer->bytes;
  }
  std::ostringstream text;
  for (const auto& [reason, bytes] : reasons) {
    text << "\n  " << formatBytes(bytes) << ": " << reason;
  }
  if (used > 0) {
    text << "\n  " << formatBytes(used)
         << ": ordinary tensors, the running operator's own memory, and old "
            "values that replays need";
  }
  return text.str();
}

} // namespace

void refuse(
    const Storages& storages,
    Pool pool,
    int64_t limit,
    int64_t used,
    size_t bytes) {
  TORCH_CHECK_WITH(
      OutOfMemoryError,
      false,
      "torch.dtr: the budget of ",
      formatBytes(limit),
      " on ",
      nameOf(pool),
      " cannot be met. ",
      formatBytes(bytes),
      " more is needed, and the ",
      formatBytes(used),
      " in use could not be evicted:",
      describeKept(storages, pool, used),
      "\nRaise the budget to at least ",
      formatBytes(used + bytes),
      ", or use a smaller batch.");
}

void warnOfGivingUp() {
  TORCH_WARN(
      "torch.dtr: the block has ended, and what is now computed from its "
      "tensors "
      "does not fit its budget. There is no limit from here on. To get an "
      "error "
      "that says what is needed, put this code inside the block.");
}

void warnOfThrashing(Pool pool, int64_t limit, int64_t demand, double factor) {
  TORCH_WARN(
      "torch.dtr: with a budget of ",
      formatBytes(limit),
      " on ",
      nameOf(pool),
      ", replays have taken over ",
      factor,
      " times as long as the work itself. A budget of ",
      formatBytes(limit + (demand - limit) / 2),
      " should do, and ",
      formatBytes(demand),
      " would have needed no replay.");
}

} // namespace torch::dtr
