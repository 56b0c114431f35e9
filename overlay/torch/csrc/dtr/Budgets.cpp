#include <torch/csrc/dtr/Budgets.h>

#include <c10/util/Exception.h>
#include <torch/csrc/dtr/Allocators.h>
#include <torch/csrc/dtr/Runtime.h>
#include <torch/csrc/dtr/output/Trace.h>

#include <algorithm>
#include <iomanip>
#include <map>
#include <sstream>

namespace torch::dtr {
namespace {

// Warn when replays have taken this many times the program's own work.
constexpr double kThrashingFactor = 3;
constexpr size_t kThrashingMinReplays = 100;
constexpr size_t kToleratedRecordBytes = 256 << 10;

int64_t usedBytes(Pool pool) {
#ifdef USE_CUDA
  if (pool > 0) {
    return cudaUsedBytes(static_cast<c10::DeviceIndex>(pool - 1));
  }
#endif
  return cpuUsedBytes();
}

int64_t limitOf(const Budget& budget, Pool pool) {
  return budget.lifted || pool >= budget.limits.size() ? kUnlimited
                                                       : budget.limits[pool];
}

int64_t baseOf(const Budget& budget, Pool pool) {
  return pool == 0 ? budget.host_base : 0;
}

void raiseTo(std::vector<int64_t>& peaks, Pool pool, int64_t bytes) {
  peaks.resize(std::max(peaks.size(), pool + 1));
  peaks[pool] = std::max(peaks[pool], bytes);
}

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
std::string describeKept(Pool pool, int64_t used) {
  std::map<std::string, int64_t> reasons;
  for (const Buffer* buffer : runtime().storages.buffers()) {
    if (buffer->pool != pool || !buffer->resident ||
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

void Budgets::open(std::shared_ptr<Budget> budget) {
  if (budget->is_block) {
    budget->host_base = usedBytes(0);
  }
  open_.push_back(std::move(budget));
  policy_.reset();
  update();
  noteUsage(0);
}

void Budgets::lift(Budget& budget) {
  budget.lifted = true;
  update();
}

void Budgets::remove(const std::shared_ptr<Budget>& budget) {
  open_.erase(std::remove(open_.begin(), open_.end(), budget), open_.end());
  last_ = budget;
  update();
}

void Budgets::clear() {
  open_.clear();
  update();
}

std::shared_ptr<Budget> Budgets::current() const {
  return open_.empty() ? last_ : open_.back();
}

Budgets::Usage Budgets::usage(Pool pool) const {
  const int64_t used = usedBytes(pool);
  Usage tightest{used, std::nullopt};
  for (const auto& budget : open_) {
    const int64_t own = used - baseOf(*budget, pool);
    const int64_t limit = limitOf(*budget, pool);
    if (limit != kUnlimited &&
        (!tightest.limit || limit - own < *tightest.limit - tightest.bytes)) {
      tightest = {own, limit};
    }
  }
  return tightest;
}

int64_t Budgets::limit(Pool pool) const {
  int64_t least = kUnlimited;
  for (const auto& budget : open_) {
    least = std::min(least, limitOf(*budget, pool));
  }
  return suspended ? kUnlimited : least;
}

void Budgets::setSwitches(const Switches& switches) {
  switches_ = switches;
  policy_.sampling = switches.sampling;
  policy_.scoring_seconds = switches.profile ? &timers.scoring : nullptr;
  update();
}

void Budgets::update() {
  bool block_open = false;
  checking_ = deterministic_ = false;
  small_bytes_ = kSmallBytes;
  host_limit_ = kUnlimited;
  for (const auto& budget : open_) {
    if (budget->lifted) {
      continue;
    }
    block_open |= budget->is_block;
    checking_ |= budget->check;
    host_limit_ = std::min<size_t>(host_limit_, limitOf(*budget, 0));
    deterministic_ |= budget->deterministic;
    for (const int64_t limit : budget->limits) {
      small_bytes_ = std::min<size_t>(small_bytes_, limit / kSmallBytes);
    }
  }
  if (checking_ || !switches_.ignore_small_tensors) {
    small_bytes_ = 0;
  }
  block_open_ = block_open;
  if (Trace* trace = active_trace) {
    trace->budgetsChanged();
  }
}

void Budgets::makeRoom(Pool pool, size_t bytes, size_t slack) {
  // By index: a deleter may run Python code, and that may open a block.
  for (size_t i = 0; i < open_.size() && !suspended; ++i) {
    const int64_t limit = limitOf(*open_[i], pool);
    if (limit == kUnlimited) {
      continue;
    }
    if (bytes > static_cast<size_t>(limit)) {
      refuse(pool, bytes, *open_[i]);
    }
    const int64_t base = baseOf(*open_[i], pool);
    const auto excess = [&] {
      return usedBytes(pool) - base + static_cast<int64_t>(bytes) - limit;
    };
    for (int64_t over = excess(); over + static_cast<int64_t>(slack) > 0;
         over = excess()) {
      if (evictSome(pool, over + slack)) {
        continue;
      }
      if (over <= 0) {
        break;
      }
      if (!freeOrphans(over)) {
        refuse(pool, bytes, *open_[i]);
      }
    }
  }
}

// The last resort. What is resident now is needed now, so keeping it costs
// nothing yet, and may free old values that only its recipe was holding.
bool Budgets::freeOrphans(size_t wanted) {
  const size_t before = graph_.orphanBytes();
  for (size_t slot = graph_.replayable().size();
       slot-- > 0 && before >= wanted;) {
    if (slot < graph_.replayable().size() &&
        graph_.replayable()[slot]->resident) {
      auto& buffer = static_cast<Buffer&>(*graph_.replayable()[slot]);
      buffer.kept_because = "its history was dropped";
      graph_.seal(buffer);
    }
  }
  return graph_.orphanBytes() < before;
}

size_t Budgets::hostSlack() const {
  const size_t records = graph_.callCount() * kBytesPerCall;
  const size_t tolerated = std::max(host_limit_ / 128, kToleratedRecordBytes);
  return records > tolerated ? std::min(records - tolerated, host_limit_ / 4)
                             : 0;
}

int64_t Budgets::hostCeiling() const {
  return host_limit_ == kUnlimited ? kUnlimited : host_limit_ - hostSlack();
}

Value* Budgets::pickVictim(Pool pool) {
  if (!switches_.profile) {
    return policy_.pickVictim(pool);
  }
  const Stopwatch stopwatch;
  Value* victim = policy_.pickVictim(pool);
  timers.search += stopwatch.seconds();
  return victim;
}

bool Budgets::evictSome(Pool pool, size_t bytes, Need need) {
  size_t freed = 0;
  while (freed < bytes) {
    Value* victim = pickVictim(pool);
    if (victim == nullptr ||
        (need == Need::Spare && !Policy::isSpare(*victim))) {
      break;
    }
    const size_t size = victim->bytes;
    freed += evict(*victim) ? size : 0;
  }
  return freed > 0;
}

bool Budgets::evict(Value& value) {
  const bool live = value.live;
  const Pool pool = value.pool;
  const uint64_t id = static_cast<Buffer&>(value).id;
  const bool evicted = graph_.evict(value);
  if (evicted && live) {
    for (const auto& budget : open_) {
      ++budget->statistics.evictions;
    }
    if (Trace* trace = active_trace) {
      trace->evict(pool, id);
    }
  }
  return evicted;
}

void Budgets::evictAll() {
  for (Pool pool = 0; pool < graph_.poolCount(); ++pool) {
    // Backwards, because the last candidate moves into an evicted one's place.
    for (size_t slot = graph_.candidates(pool).size(); slot-- > 0;) {
      if (slot < graph_.candidates(pool).size()) {
        evict(*graph_.candidates(pool)[slot]);
      }
    }
  }
}

void Budgets::refuse(Pool pool, size_t bytes, const Budget& budget) {
  const int64_t used = usedBytes(pool) - baseOf(budget, pool);
  TORCH_CHECK_WITH(
      OutOfMemoryError,
      false,
      "torch.dtr: the budget of ",
      formatBytes(limitOf(budget, pool)),
      " on ",
      nameOf(pool),
      " cannot be met. ",
      formatBytes(bytes),
      " more is needed, and the ",
      formatBytes(used),
      " in use could not be evicted:",
      describeKept(pool, used),
      "\nRaise the budget to at least ",
      formatBytes(used + bytes),
      ", or use a smaller batch.");
}

void Budgets::noteUsage(Pool pool) {
  const int64_t used = usedBytes(pool);
  for (const auto& budget : open_) {
    if (!budget->lifted && !suspended) {
      const int64_t own = used - baseOf(*budget, pool);
      raiseTo(budget->statistics.peak_bytes, pool, own);
      raiseTo(budget->demand_bytes, pool, own + graph_.evictedBytes(pool));
    }
  }
  if (Trace* trace = active_trace) {
    trace->allocation(pool);
  }
}

void Budgets::noteCall(double seconds) {
  timers.compute += switches_.profile ? seconds : 0;
  for (const auto& budget : open_) {
    budget->statistics.compute_seconds += seconds;
  }
}

void Budgets::noteReplay(const std::string& name, double seconds) {
  timers.replay += switches_.profile ? seconds : 0;
  for (const auto& budget : open_) {
    ++budget->statistics.rematerializations;
    ++budget->statistics.replayed[&name];
    budget->statistics.replay_seconds += seconds;
  }
}

void Budgets::noteKept(const std::string& name, const char* reason) {
  for (const auto& budget : open_) {
    budget->statistics.kept[&name] = reason;
  }
}

void Budgets::warnIfThrashing() {
  const std::shared_ptr<Budget> budget = current();
  if (budget == nullptr || budget->lifted || budget->warned || checking_) {
    return;
  }
  const Statistics& statistics = budget->statistics;
  if (statistics.rematerializations < kThrashingMinReplays ||
      statistics.replay_seconds <
          kThrashingFactor * statistics.compute_seconds) {
    return;
  }
  for (Pool pool = budget->demand_bytes.size(); pool-- > 0;) {
    const int64_t limit = limitOf(*budget, pool);
    const int64_t demand = budget->demand_bytes[pool];
    if (demand > limit) {
      budget->warned = true;
      TORCH_WARN(
          "torch.dtr: with a budget of ",
          formatBytes(limit),
          " on ",
          nameOf(pool),
          ", replays have taken over ",
          kThrashingFactor,
          " times as long as the work itself. A budget of ",
          formatBytes(limit + (demand - limit) / 2),
          " should do, and ",
          formatBytes(demand),
          " would have needed no replay.");
      return;
    }
  }
}

} // namespace torch::dtr
