#pragma once

#include <array>

#include "progress/operations/collectives.hpp"
#include "progress/status/snapshot.hpp"

namespace towline {

/// The little that is recorded before anyone asks for the status.
class Meter {
 public:
  explicit Meter(const Context& context) : context_(context) {}

  void poll() {
    const Counters& counters = context_.counters;
    const std::uint64_t events =
        counters.submitted + counters.succeeded + counters.bytes_sent + counters.bytes_received;
    if (std::exchange(events_, events) != events) last_event_ = context_.now;
    if (context_.now - newer_.when >= std::chrono::seconds(5))
      older_ = std::exchange(newer_, {context_.now, context_.counters});
  }

  /// For one that has just ended.
  void note_collective(const CollectiveRequest& request) {
    if (request.draining() || has_root(request.kind())) return;
    const std::int64_t microseconds = (context_.now - request.run->began).count() / 1000;
    stays_[noted_++ % stays_.size()] = {request.channel->id + request.sequence,
                                        static_cast<std::uint32_t>(std::min<std::int64_t>(microseconds, UINT32_MAX)),
                                        static_cast<std::uint32_t>(request.channel->size())};
  }

  /// Over the last five to ten seconds.
  [[nodiscard]] Rates rates() const {
    const double span = std::max(std::chrono::duration<double>(context_.now - older_.when).count(), 1e-3);
    const auto rate = [&](std::uint64_t Counters::*counter) {
      return static_cast<double>(context_.counters.*counter - older_.counters.*counter) / span;
    };
    return {rate(&Counters::succeeded), rate(&Counters::bytes_sent), rate(&Counters::bytes_received)};
  }

  [[nodiscard]] Time quiet() const { return context_.now - last_event_; }

  [[nodiscard]] std::vector<Stay> stays() const {
    return {stays_.begin(), stays_.begin() + std::min(noted_, stays_.size())};
  }

 private:
  struct Reading {
    Time when{};
    Counters counters{};
  };

  const Context& context_;
  std::uint64_t events_ = 0;
  Time last_event_{};
  Reading older_;
  Reading newer_;
  std::array<Stay, 256> stays_{};
  std::size_t noted_ = 0;
};

}  // namespace towline
