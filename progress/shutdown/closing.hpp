#pragma once

#include "progress/shutdown/shutdown.hpp"

namespace towline {

/// Shutdown for one channel. This rank tells the others, finishes what it has begun, and then keeps only a count.
class Closing : Foundation {
 public:
  Closing(const Foundation& foundation, PointToPoint& point_to_point, Collectives& collectives, Failures& failures,
          Shutdown& shutdown)
      : Foundation(foundation),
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

  void handle(int peer, const wire::Close& close) {
    ChannelState& channel = channels_[close.channel];
    channel.absences.closers.push_back(peer);
    point_to_point_.review(channel);
    shutdown_.note_absence(peer,
                           {.channel = close.channel, .submitted = close.submitted, .succeeded = close.succeeded});
  }

  /// Returns whether a channel closed.
  bool poll() {
    bool any = false;
    while (!channels_.to_review.empty()) {
      ChannelState& channel = take_front(channels_.to_review);
      any |= try_to_close(channel);
      if (channel.disputes == 0 && channel.live.empty()) forget(channel);
    }
    return any;
  }

 private:
  using Use = ChannelState::Use;

  /// In a joined world this rank may be gone when the others need to know how many collectives it finished.
  void forget(ChannelState& channel) {
    const Sequencing& own = channel.collectives;
    if (context_.joined && channel.opened != nullptr && own.succeeded > own.told_succeeded) {
      outbox_.post_to_others(
          *channel.opened->members,
          wire::Count{.channel = channel.id, .submitted = own.submitted, .succeeded = own.succeeded});
    }
    channels_.forget(channel);
  }

  /// A failure that is being settled goes first, or the peers would hear that the channel was closed, and not why.
  bool try_to_close(ChannelState& channel) {
    if (channel.use != Use::closing || channel.disputes > 0) return false;
    channel.use = Use::closed;
    if (channel.failure.verdict) failures_.tell_members(channel);
    Sequencing& own = channel.collectives;
    own.told_succeeded = own.succeeded;
    outbox_.post_to_others(*channel.opened->members,
                           wire::Close{.channel = channel.id, .submitted = own.submitted, .succeeded = own.succeeded});
    point_to_point_.review(channel);
    collectives_.drop_orphans(channel);
    return true;
  }

  PointToPoint& point_to_point_;
  Collectives& collectives_;
  Failures& failures_;
  Shutdown& shutdown_;
};

}  // namespace towline
