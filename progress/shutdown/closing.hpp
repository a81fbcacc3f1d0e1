#pragma once

#include "progress/shutdown/shutdown.hpp"

namespace towline {

/// Shutdown for one channel. This rank tells the others, finishes what it has begun, and then keeps only a count.
class Closing {
 public:
  Closing(Outbox& outbox, Channels& channels, PointToPoint& point_to_point, Collectives& collectives,
          Failures& failures, Shutdown& shutdown)
      : outbox_(outbox),
        channels_(channels),
        point_to_point_(point_to_point),
        collectives_(collectives),
        failures_(failures),
        shutdown_(shutdown) {}

  void close(ChannelState& channel) {
    if (channel.use == Use::open) channel.use = Use::closing;
    try_to_close(channel);
    channels_.review(channel);
  }

  /// Takes the channel over from the program, which has no handle left.
  static void adopt(Channel& channel) {
    if (channel.state != nullptr) {
      channel.state->owned.reset(&channel);
    } else {
      delete &channel;
    }
  }

  /// Takes a close.
  void handle(int peer, const Header& header) {
    ChannelState& channel = channels_[header.channel];
    channel.closers.push_back(peer);
    point_to_point_.review(channel);
    shutdown_.note_absence(channel, peer, header.place);
  }

  /// Returns whether a channel closed.
  bool poll() {
    bool any = false;
    while (!channels_.to_review.empty()) {
      ChannelState& channel = take_front(channels_.to_review);
      any |= try_to_close(channel);
      if (channel.disputes == 0 && channel.live.empty()) channels_.forget(channel);
    }
    return any;
  }

 private:
  using Use = ChannelState::Use;

  /// A failure that is being settled goes first, or the peers would hear that the channel was closed, and not why.
  bool try_to_close(ChannelState& channel) {
    if (channel.use != Use::closing || channel.disputes > 0) return false;
    channel.use = Use::closed;
    if (channel.verdict) failures_.tell_members(channel);
    outbox_.post_to_others(*channel.opened->members,
                           {{.verb = Verb::close, .channel = channel.id, .place = channel.next_sequence}});
    point_to_point_.review(channel);
    collectives_.drop_orphans(channel);
    return true;
  }

  Outbox& outbox_;
  Channels& channels_;
  PointToPoint& point_to_point_;
  Collectives& collectives_;
  Failures& failures_;
  Shutdown& shutdown_;
};

}  // namespace towline
