#pragma once

#include "progress/membership/queries.hpp"
#include "progress/operations/collectives.hpp"

namespace towline {

/// Makes a barrier end alike on the ranks that survive a loss. One that has begun is then in doubt: it succeeds if any
/// of them has finished it, and fails if none has. docs/architecture.md has the argument.
///
/// A rank in doubt asks the channel's first rank that is not gone, the arbiter. If that is in doubt too, it asks all
/// the others, and then answers. Each question and answer comes behind all the losses that its sender knows of, and
/// with each new loss the asking starts again.
class BarrierRecovery : Foundation {
 public:
  BarrierRecovery(const Foundation& foundation, Collectives& collectives)
      : Foundation(foundation), collectives_(collectives) {}

  /// A rank is lost, or has parted.
  void review();
  void handle(int peer, const wire::BarrierQuestion& question);
  void handle(int peer, const wire::BarrierAnswer& answer);
  [[nodiscard]] bool idle() const { return doubts_.empty(); }

 private:
  struct Doubt {
    std::uint64_t sequence = 0;
    std::vector<std::pair<int, wire::QueryId>> askers{};  ///< The ranks that wait for this one's decision.
  };

  void ask(ChannelState& channel, Doubt doubt);
  void settle(ChannelState& channel);
  void answer(int peer, wire::QueryId query);

  Collectives& collectives_;
  Queries<Doubt> doubts_{context_, peers_, outbox_, {.needs_answers = true}};  ///< By channel.
};

}  // namespace towline
