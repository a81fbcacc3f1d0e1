#pragma once

#include "progress/operations/schedule_cache.hpp"
#include "progress/transfer/receiver.hpp"
#include "progress/transfer/sender.hpp"

namespace towline {

/// One collective on this rank. It exists from its submission, or from its first message if that comes earlier.
struct Run {
  /// A peer's call, from a message that came before this rank had made its own.
  struct EarlyCall {
    int source = 0;
    Signature signature;
    std::pmr::string text;
  };

  explicit Run(std::pmr::memory_resource* memory) : early_calls(memory), transfers(memory) {}

  CollectiveRequest* request = nullptr;
  Links early;                               ///< Messages that no step waits for yet.
  std::pmr::vector<EarlyCall> early_calls;   ///< Each differs from the one before.
  Time began{};                              ///< When it was planned, and so could begin.
  std::shared_ptr<const Schedule> schedule;  ///< Null until its gates have fired.
  std::size_t next_step = 0;
  std::uint32_t rounds = 0;              ///< That have begun.
  std::pmr::vector<Transfer> transfers;  ///< Of the current round.
  std::span<std::byte> scratch;          ///< The wide area comes first.
};

inline bool has_running_collective(const ChannelState& channel) {
  return std::ranges::any_of(channel.live, [](const Request& request) { return request.as_running() != nullptr; });
}

/// A message's transfer, or those of a collective's current round.
inline std::span<const Transfer> transfers_of(const Request& request) {
  if (const MessageRequest* message = request.as_message()) return {&message->transfer, 1};
  if (const CollectiveRequest* collective = request.as_running()) return collective->run->transfers;
  return {};
}

/// Runs every collective's schedule, and knows none of the algorithms. Any number run at once: a cap would deadlock
/// ranks that fill it with different ones.
///
/// Those of one channel succeed in order. After a rank has skipped one, later look-alikes pair up wrongly, and none of
/// them may give its result before the mismatch is found. A barrier even starts only once they have succeeded here, so
/// its success on any rank means theirs on all.
class Collectives : Foundation {
 public:
  Collectives(const Foundation& foundation, const shm::Slots& slots, HeldMessages& held_messages, Sender& sender,
              Receiver& receiver)
      : Foundation(foundation),
        schedules_(context_, slots),
        held_messages_(held_messages),
        sender_(sender),
        receiver_(receiver) {}

  void admit(CollectiveRequest& request);
  /// Starts rounds until one has to wait. Returns whether the collective is over, one way or the other.
  bool advance(CollectiveRequest& request);
  /// Winds down one that has failed. Its peers hear through the channel.
  void stop(CollectiveRequest& request);
  void retire(CollectiveRequest& request);
  /// Some rank has finished this many of the channel's collectives, so they may no longer be given up.
  void commit(ChannelState& channel, std::uint64_t finished);
  void handle(int peer, const wire::CollectiveMessage& message);
  /// Fails the channel, and returns false, if a peer's call differs from the request's.
  bool agrees(CollectiveRequest& request, const wire::CollectiveCall& call);
  [[nodiscard]] bool idle() const { return pending_ == 0; }
  [[nodiscard]] CollectiveRequest* find(std::uint64_t channel, std::uint64_t sequence) const;
  /// Fails the collectives of an opened channel, now and from now on, if one of its ranks is lost. A barrier that has
  /// begun is only stopped, as another rank may have finished it.
  void review_losses(ChannelState& channel);
  /// That barrier, until it is committed or has failed. Otherwise null.
  [[nodiscard]] CollectiveRequest* barrier_in_doubt(const ChannelState& channel) const;
  void fail_for_loss(CollectiveRequest& request);
  /// Frees the channel's messages for collectives that this rank will never run, having failed, closed or left.
  void drop_orphans(const ChannelState& channel);

 private:
  /// The channel's oldest pending collective may now be free to succeed.
  void wake_oldest(const ChannelState& channel);
  void prepare(CollectiveRequest& request);
  void start(CollectiveRequest& request, const Step& step);
  bool fits(Transfer& transfer, const wire::Body& body);
  [[nodiscard]] bool hopeless(const ChannelState& channel, std::uint64_t sequence) const;

  ScheduleCache schedules_;
  HeldMessages& held_messages_;
  Sender& sender_;
  Receiver& receiver_;
  std::pmr::unordered_map<Key, Run, KeyHash> runs_{&context_.memory};  ///< By channel and sequence number.
  std::size_t pending_ = 0;
};

}  // namespace towline
