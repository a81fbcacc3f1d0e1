#pragma once

#include <unistd.h>

#include <atomic>
#include <map>
#include <unordered_map>

#include "progress/base/time.hpp"

namespace towline {

/// Gives each channel a lane of the trace. Slices in a lane must nest, so operations that overlap get further lanes.
class TraceLanes {
 public:
  struct Lane {
    int id = 0;
    bool is_new = false;
  };

  Lane take(std::uint64_t channel, Time start, Time end) {
    if (channels_.size() > most_channels) channels_.clear();
    std::multimap<Time, int>& by_end = channels_[channel];
    const auto first_busy = by_end.upper_bound(start);
    Lane lane{.is_new = first_busy == by_end.begin()};
    if (lane.is_new) {
      lane.id = next_id();
    } else {
      lane.id = by_end.extract(std::prev(first_busy)).mapped();
    }
    by_end.emplace(end, lane.id);
    return lane;
  }

 private:
  static constexpr std::size_t most_channels = 4096;

  /// Other runtimes, of this process or another, may write to the same file under the same rank.
  static int next_id() {
    static std::atomic<int> taken{0};  // Publishes nothing.
    return getpid() % 100'000 * 10'000 + ++taken;
  }

  std::unordered_map<std::uint64_t, std::multimap<Time, int>> channels_;
};

}  // namespace towline
