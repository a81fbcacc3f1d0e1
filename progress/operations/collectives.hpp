#pragma once

#include "progress/schedules/schedule.hpp"
#include "progress/transfer/receiver.hpp"
#include "progress/transfer/sender.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

/// One collective on this rank. It exists from its submission, or from its first message if that comes earlier.
struct Run {
  explicit Run(std::pmr::memory_resource* memory) : schedule{std::pmr::vector<Step>(memory)}, transfers(memory) {}

  Request* request = nullptr;
  Links early;  ///< Messages that no step waits for yet.
  bool planned = false;
  Time began{};  ///< When it was planned, and so could begin.
  Schedule schedule;
  std::size_t next_step = 0;
  std::pmr::vector<Transfer> transfers;  ///< Of the current round.
  std::span<std::byte> scratch;          ///< The wide area comes first.
};

/// Runs every collective's schedule, and knows none of the algorithms. Any number run at once: a cap would deadlock
/// ranks that fill it with different ones.
///
/// Those of one channel succeed in order. After a rank has skipped one, later look-alikes pair up wrongly, and none of
/// them may give its result before the mismatch is found.
class Collectives {
 public:
  Collectives(Context& context, const Transport& transport, const Peers& peers, Channels& channels,
              Lifecycle& lifecycle, HeldMessages& held_messages, Sender& sender, Receiver& receiver)
      : context_(context),
        transport_(transport),
        peers_(peers),
        channels_(channels),
        lifecycle_(lifecycle),
        held_messages_(held_messages),
        sender_(sender),
        receiver_(receiver),
        runs_(&context.memory) {}

  void admit(Request& request);
  /// Starts rounds until one has to wait. Returns whether the collective is over, one way or the other.
  bool advance(Request& request);
  /// Winds down one that has failed. Its peers hear through the channel.
  void stop(Request& request);
  void retire(Request& request);
  /// The channel's oldest pending collective may now be free to succeed.
  void wake_oldest(const ChannelState& channel);
  /// Takes an eager or rendezvous message.
  void handle(int peer, const Envelope& envelope);
  /// Fails the channel, and returns false, if the signature in a peer's envelope differs from the request's.
  bool agrees(Request& request, const Envelope& envelope);
  [[nodiscard]] bool idle() const { return pending_ == 0; }
  [[nodiscard]] Request* find(std::uint64_t channel, std::uint64_t sequence) const;
  /// Fails the collectives of an opened channel, now and from now on, if one of its ranks is lost.
  void review_losses(ChannelState& channel);
  /// Frees the channel's messages for collectives that this rank will never run, having failed, closed or left.
  void drop_orphans(const ChannelState& channel);

 private:
  const Placement* placement_of(const Channel& channel);
  void prepare(Request& request);
  void fail_for_loss(Request& request);
  void start(Request& request, const Step& step);
  bool fits(Transfer& transfer, const Envelope& envelope);
  [[nodiscard]] bool hopeless(const ChannelState& channel, std::uint64_t sequence) const;

  Context& context_;
  const Transport& transport_;
  const Peers& peers_;
  Channels& channels_;
  Lifecycle& lifecycle_;
  HeldMessages& held_messages_;
  Sender& sender_;
  Receiver& receiver_;
  std::pmr::unordered_map<Key, Run, KeyHash> runs_;  ///< By channel and sequence number.
  std::shared_ptr<const std::vector<int>> placed_;   ///< The ranks of the last collective, which most channels share.
  std::optional<Placement> placement_;
  std::size_t pending_ = 0;
};

}  // namespace towline
