#pragma once

#include "progress/outcomes/failures.hpp"

namespace towline {

/// Makes a collective end alike on all its ranks, when one of them wants to give it up.
///
/// That rank asks the others to hold: to let no more of the channel's collectives succeed, and to say how many have.
/// Those that any rank has finished then succeed everywhere, which they can, as no rank has stopped its part. If the
/// one to be given up is not among them, the channel fails from there on. Otherwise the ranks are released.
///
/// Rounds of several ranks may overlap. Each holds the ranks until it has decided, so all that fail draw the same line.
/// A round needs every rank's answer, however late. If one is lost, that fails the collectives instead.
class Agreement {
 public:
  Agreement(const Context& context, Outbox& outbox, Channels& channels, Collectives& collectives, Liveness& liveness,
            Failures& failures)
      : context_(context),
        outbox_(outbox),
        channels_(channels),
        collectives_(collectives),
        liveness_(liveness),
        failures_(failures) {}

  /// The channel fails, unless some rank has finished collective `sequence`.
  void give_up(ChannelState& channel, std::uint64_t sequence, Failure failure);
  /// Gives up all that is pending, and all that follows.
  void abort(ChannelState& channel, std::string_view reason);
  /// Takes a hold, held or release.
  void handle(int peer, const Envelope& envelope);
  /// Ends the rounds of the channels that have a lost rank.
  void review_losses();
  [[nodiscard]] bool idle() const { return rounds_.empty(); }

 private:
  struct Round {
    std::uint64_t id = 0;
    std::uint64_t finished = 0;  ///< The most collectives that have succeeded on any rank.
    Liveness::Needs awaited;
    std::map<std::uint64_t, Failure> reasons;  ///< By the collective to be given up.
  };

  void decide(ChannelState& channel);
  void end_round(ChannelState& channel);
  void commit(ChannelState& channel, std::uint64_t finished);

  const Context& context_;
  Outbox& outbox_;
  Channels& channels_;
  Collectives& collectives_;
  Liveness& liveness_;
  Failures& failures_;
  std::map<std::uint64_t, Round> rounds_;  ///< This rank's, by channel.
  std::uint64_t last_id_ = 0;
};

}  // namespace towline
