#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <vector>

#include <towline/future.hpp>

namespace towline::pytorch {

/// What torch calls a group's ephemeral timeouts. Each lengthens the timeout of new collectives, until the first
/// collective that got it has ended. Every member is safe from any thread.
class Extensions {
 public:
  /// Floating point, so that no sum overflows.
  using Duration = std::chrono::duration<double, std::milli>;
  struct Grant {
    Duration total{};
    std::uint64_t newest = 0;  ///< The serial of the last extension in it, or 0.
  };

  void add(Duration length) {
    const std::lock_guard lock(mutex_);
    active_.push_back({length, ++last_serial_, {}});
    any_ = true;
  }

  /// For a collective that is about to be submitted.
  Grant grant() {
    Grant granted;
    if (!any_) return granted;
    const std::lock_guard lock(mutex_);
    std::erase_if(active_, [](const Extension& each) { return each.expiry.valid() && each.expiry.ready(); });
    any_ = !active_.empty();
    for (const Extension& each : active_) granted = {granted.total + each.length, each.serial};
    return granted;
  }

  /// The collective that got `granted` has been submitted, and ends with `ended`.
  void expire_with(const Grant& granted, const Future<void>& ended) {
    if (granted.newest == 0) return;
    const std::lock_guard lock(mutex_);
    for (Extension& each : active_) {
      if (each.serial <= granted.newest && !each.expiry.valid()) each.expiry = ended;
    }
  }

 private:
  struct Extension {
    Duration length;
    std::uint64_t serial;
    Future<void> expiry;  ///< Empty until a collective has got it.
  };

  std::atomic<bool> any_{false};  ///< Publishes nothing.
  std::mutex mutex_;              ///< Guards the rest.
  std::vector<Extension> active_;
  std::uint64_t last_serial_ = 0;
};

}  // namespace towline::pytorch
