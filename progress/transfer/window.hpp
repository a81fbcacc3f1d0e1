#pragma once

#include <algorithm>
#include <cstdint>

#include "progress/base/time.hpp"

namespace towline {

/// How many bytes to have on their way from one peer: enough to keep its link busy, and no more, since whatever is
/// urgent queues behind them. It follows the rate and the delay that the chunks show.
class Window {
 public:
  struct Stamp {
    Time asked{};
    std::uint64_t landed_bytes = 0;
  };

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  /// For a chunk that is being pulled.
  [[nodiscard]] Stamp stamp(Time now) const { return {now, landed_bytes_}; }

  /// `naps` is how long the two ends may sleep between polls. `full` tells whether more chunks are waiting for room: if
  /// not, a low rate says nothing about the link.
  void landed(Stamp stamp, std::size_t bytes, Time now, Time naps, bool full) {
    landed_bytes_ += bytes;
    const Time delay = std::max<Time>(now - stamp.asked, std::chrono::microseconds(1));
    if (now >= doubted_at_) {
      // One delay that was read too short, or a route that has changed, must not count for ever.
      round_trip_ = saturating_add(round_trip_, round_trip_);
      doubted_at_ = now + std::chrono::seconds(10);
    }
    round_trip_ = std::min(round_trip_, delay);
    // While the window is what limits the rate, this doubles it.
    const double cover = std::chrono::duration<double>(2 * round_trip_ + naps) / delay;
    const auto wanted = static_cast<std::size_t>(static_cast<double>(landed_bytes_ - stamp.landed_bytes) * cover);
    if (wanted > bytes_) bytes_ = std::min(wanted, bytes_ + 2 * bytes);
    if (wanted < bytes_ && full) bytes_ -= (bytes_ - wanted) / 4;
  }

 private:
  std::size_t bytes_ = 0;
  std::uint64_t landed_bytes_ = 0;
  Time round_trip_ = never;  ///< The shortest of late.
  Time doubted_at_{};
};

}  // namespace towline
