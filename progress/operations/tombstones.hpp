#pragma once

#include <climits>
#include <map>
#include <optional>
#include <tuple>

#include "progress/request/channel_state.hpp"

namespace towline {

/// The places of receives that failed with their gates before they had a message. Their senders may be coming, and must
/// not be left waiting, so each place is kept until a message meets it.
class Tombstones {
 public:
  /// Beyond `limit`, a sender is merely late.
  explicit Tombstones(std::size_t limit) : limit_(limit) {}

  [[nodiscard]] bool empty() const { return failures_.empty(); }

  void add(const Request& receive, Failure failure) {
    if (failures_.size() >= limit_) return;
    const Place place{receive.channel->id, receive.signature.rank, receive.signature.tag, receive.serial};
    failures_.emplace(place, std::move(failure));
  }

  /// Uses up the oldest that fits the message, if its receive's serial number was below `before`.
  std::optional<Failure> take(const wire::Address& message, std::uint64_t before) {
    auto oldest = failures_.end();
    for (const int source : {message.source, any_source}) {
      for (const int tag : {message.tag, any_tag}) {
        const auto first = failures_.lower_bound({message.channel, source, tag, 0});
        if (first == failures_.end() || first->first >= Place{message.channel, source, tag, before}) continue;
        oldest = first;
        before = std::get<3>(first->first);
      }
    }
    if (oldest == failures_.end()) return std::nullopt;
    return std::move(failures_.extract(oldest).mapped());
  }

  void forget(std::uint64_t channel) {
    failures_.erase(failures_.lower_bound({channel, INT_MIN, INT_MIN, 0}),
                    failures_.upper_bound({channel, INT_MAX, INT_MAX, no_sequence}));
  }

 private:
  /// The receive's channel, source, tag and serial number.
  using Place = std::tuple<std::uint64_t, int, int, std::uint64_t>;

  std::size_t limit_;
  std::map<Place, Failure> failures_;
};

}  // namespace towline
