#pragma once

#include "progress/membership/queries.hpp"
#include "progress/operations/collectives.hpp"
#include "progress/operations/point_to_point.hpp"

namespace towline {

/// Fails a channel on all its ranks, with one report. Several ranks may find a fault at once, so each proposes its
/// report to the channel's first rank, which keeps the first that it gets. If that rank is gone, or has closed the
/// channel and would forget its pick, the next one takes its place.
///
/// Collectives before a mismatch or a fault go on, since other ranks may have completed them.
class Failures : Foundation {
 public:
  Failures(const Foundation& foundation, PointToPoint& point_to_point, Collectives& collectives)
      : Foundation(foundation), point_to_point_(point_to_point), collectives_(collectives) {}

  /// Fails the collectives from `sequence` on, and the channel's point-to-point operations. No rank may be able to
  /// finish those collectives, unless a GPU has failed.
  void raise(ChannelState& channel, std::uint64_t sequence, const Failure& failure);
  /// Passes the verdict on.
  void tell_members(const ChannelState& channel);
  void handle(int peer, const wire::Propose& propose);
  void handle(int peer, const wire::Verdict& verdict);
  void handle(int peer, const wire::Decline& decline);
  void handle(int peer, const wire::ChannelFailed& notice);
  void handle(int peer, const wire::LastVerdict& last);
  /// Fails every channel and every request, on this rank alone.
  void fail_everything(const Failure& failure);
  /// A rank is lost: its channels' collectives fail, and nothing waits for its pick.
  void review_losses();
  void review_partings();
  [[nodiscard]] bool idle() const { return proposals_.empty(); }

 private:
  struct Proposal {
    Failure failure;
    bool fell_further = false;  ///< Since it was sent, an earlier collective has failed here too.
    int arbiter = -1;           ///< The rank in the channel that it was sent to.
  };

  void propose_to_next(ChannelState& channel);
  void settle(ChannelState& channel, bool must_tell);
  void apply(ChannelState& channel, std::uint64_t sequence, const Failure* verdict);

  PointToPoint& point_to_point_;
  Collectives& collectives_;
  Queries<Proposal> proposals_{context_, peers_, outbox_, {.needs_answers = true}};  ///< This rank's, by channel.
};

}  // namespace towline
