#pragma once

#include "progress/outcomes/failures.hpp"

namespace towline {

/// Makes a collective end alike on all its ranks, when one of them wants to give it up. It is a two-phase commit.
///
/// That rank sends `Prepare`. The others let no more of the channel's collectives succeed, and vote with how many have.
/// Those that any rank has finished then succeed everywhere, which they can, as no rank has stopped its part. If the
/// one to be given up is not among them, the channel fails from there on. Otherwise the ranks go on.
///
/// Rounds of several ranks may overlap. A rank waits for the decision of each, so all that fail draw the same line. A
/// round needs every rank's vote, however late. If one is lost, that fails the collectives instead.
class Agreement : Foundation {
 public:
  Agreement(const Foundation& foundation, Collectives& collectives, Failures& failures)
      : Foundation(foundation), collectives_(collectives), failures_(failures) {}

  /// The channel fails, unless some rank has finished collective `sequence`.
  void give_up(ChannelState& channel, std::uint64_t sequence, Failure failure);
  /// Gives up all that is pending, and all that follows.
  void abort(ChannelState& channel, std::string_view reason);
  void handle(int peer, const wire::Prepare& prepare);
  void handle(int peer, const wire::Vote& vote);
  void handle(int peer, const wire::Decision& decision);
  /// Ends the rounds of the channels that have a lost rank.
  void review_losses();
  /// A rank that has parted votes no more. It has said how many collectives it finished.
  void review_partings();
  [[nodiscard]] bool idle() const { return rounds_.empty(); }

 private:
  struct Round {
    std::uint64_t finished = 0;                  ///< The most collectives that have succeeded on any rank.
    std::map<std::uint64_t, Failure> reasons{};  ///< By the collective to be given up.
  };

  void decide(ChannelState& channel);
  void end_round(ChannelState& channel);

  Collectives& collectives_;
  Failures& failures_;
  Queries<Round> rounds_{context_, peers_, outbox_, {.needs_answers = true}};  ///< This rank's, by channel.
};

}  // namespace towline
