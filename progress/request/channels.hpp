#pragma once

#include <mutex>
#include <optional>
#include <unordered_map>

#include "progress/request/channel_state.hpp"

namespace towline {

/// All that is kept of the channels that this rank has closed: how many collectives succeeded on each. Any thread may
/// use it.
class ClosedChannels {
 public:
  /// A caller enters `no_sequence`, and the engine the count when it forgets the rest.
  void set(std::uint64_t id, std::uint64_t succeeded) {
    const std::lock_guard lock(mutex_);
    counts_[id] = succeeded;
  }
  [[nodiscard]] std::optional<std::uint64_t> find(std::uint64_t id) const {
    const std::lock_guard lock(mutex_);
    const auto found = counts_.find(id);
    return found != counts_.end() ? std::optional(found->second) : std::nullopt;
  }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, std::uint64_t> counts_;
};

/// Every channel that this rank uses or has heard of. A closed one comes back for a turn whenever a peer mentions it.
class Channels {
 public:
  explicit Channels(ClosedChannels& closed) : closed_(closed) {}

  ChannelState& operator[](std::uint64_t id) {
    if (recent_ != nullptr && recent_->id == id) return *recent_;
    const auto [entry, fresh] = all_.try_emplace(id);
    ChannelState& channel = entry->second;
    recent_ = &channel;
    channel.id = id;
    const std::uint64_t count = fresh ? closed_.find(id).value_or(no_sequence) : no_sequence;
    if (count != no_sequence) {
      channel.collectives = {.submitted = count, .succeeded = count};
      channel.use = ChannelState::Use::closed;
      review(channel);
    }
    return channel;
  }
  ChannelState& bind(Channel& channel) {
    if (channel.state == nullptr) {
      channel.state = &(*this)[channel.id];
      channel.state->opened = &channel;
    }
    return *channel.state;
  }
  /// Something that kept a channel from closing, or from being forgotten, has ended.
  void review(ChannelState& channel) {
    if (channel.use != ChannelState::Use::open && !channel.hook.is_linked()) to_review.push_back(channel);
  }
  void forget(ChannelState& channel) {
    closed_.set(channel.id, channel.collectives.succeeded);
    if (channel.opened != nullptr) channel.opened->state = nullptr;
    recent_ = nullptr;
    all_.erase(std::uint64_t{channel.id});
  }

  [[nodiscard]] std::size_t size() const { return all_.size(); }
  void each(auto&& visit) {
    for (auto& [id, channel] : all_) visit(channel);
  }
  /// Visits any `most` of them.
  void some(std::size_t most, auto&& visit) const {
    for (auto next = all_.begin(); next != all_.end() && most-- > 0; ++next) visit(next->second);
  }
  void each_request(auto&& visit) const {
    for (const auto& [id, channel] : all_) std::ranges::for_each(channel.live, visit);
  }

  List<ChannelState, &ChannelState::hook> to_review;

 private:
  ClosedChannels& closed_;
  std::unordered_map<std::uint64_t, ChannelState> all_;
  ChannelState* recent_ = nullptr;
};

}  // namespace towline
