#pragma once

#include "progress/operations/matcher.hpp"
#include "progress/operations/tombstones.hpp"
#include "progress/transfer/receiver.hpp"
#include "progress/transfer/sender.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

/// Whether no later receive can have gone ahead of this one, so that its match can be undone with no harm to the order.
inline bool keeps_its_place(const Request& receive) {
  return receive.post_hook.is_linked() || receive.match == receive.channel_state().matches;
}

/// Runs `send`, `recv` and `recv_message`: it matches them, and hands the bytes to the sender and the receiver.
///
/// Both ends of a message agree. Until it is committed, the end that times out steps back: a message returns to its
/// place among the unexpected ones, or a receive to its place among the posted ones.
class PointToPoint {
 public:
  PointToPoint(Context& context, const Peers& peers, Outbox& outbox, Channels& channels, Lifecycle& lifecycle,
               HeldMessages& held_messages, Sender& sender, Receiver& receiver)
      : context_(context),
        peers_(peers),
        outbox_(outbox),
        channels_(channels),
        lifecycle_(lifecycle),
        held_messages_(held_messages),
        sender_(sender),
        receiver_(receiver),
        matcher_(context.memory) {}

  /// Returns whether the send was eager, and so is over.
  bool send(Request& request);
  void receive(Request& request);
  /// Takes an eager or rendezvous message.
  void handle(int peer, const Envelope& envelope);
  /// Takes a withdraw.
  void withdraw(int peer, const Envelope& envelope);
  /// The sender of a rendezvous message wants to give it up. Returns whether it may, and then the message is no more.
  /// It may where the receive could step back itself, or if it `insists`, wherever the two are not both ready.
  bool recall(HeldMessage& message, bool insists);
  /// Whether the receive can give its message back with no harm to the order, and no loss of work. One that is under
  /// way goes on, or a message that takes longer than its timeout would start anew for ever.
  [[nodiscard]] bool can_step_back(const Request& receive) const;
  /// Looks at a request that was woken. Returns whether it is over.
  bool advance(Request& request);
  /// Winds down a request that has failed.
  void stop(const Fault& fault);
  /// Takes a receive out of the matching.
  void unpost(Request& receive);
  /// An unmatched receive has failed with its gate. A rendezvous message that comes for it will be turned away.
  void leave_tombstone(const Request& receive, Failure failure) { tombstones_.add(receive, std::move(failure)); }
  /// The channel has failed or is closed, or a rank has left or is lost: ends what can no longer succeed.
  void review(ChannelState& channel);
  /// Frees the messages that nobody took, and returns how many they were.
  std::size_t drop_unexpected(ChannelState& channel);

 private:
  void pair_all();
  void pair(Request& receive, HeldMessage& message);
  void remove_pair(Request& receive);
  bool accept(Request& receive, int peer, const Header& header);
  void keep(ChannelState& channel, HeldMessage& message);
  void step_back(HeldMessage& message);
  void drop(HeldMessage& message);
  bool meets_tombstone(int peer, const Envelope& message, const Request* rival);
  [[nodiscard]] std::optional<Errc> absence_of(const Request& request) const;
  [[nodiscard]] const std::string* loss_of(const Request& request) const;
  void greet_senders(const Request& receive);
  void fail_if_hopeless(Request& receive);
  void refuse(int peer, const Header& header, const Failure& failure);

  Context& context_;
  const Peers& peers_;
  Outbox& outbox_;
  Channels& channels_;
  Lifecycle& lifecycle_;
  HeldMessages& held_messages_;
  Sender& sender_;
  Receiver& receiver_;
  Matcher matcher_;
  Tombstones tombstones_{context_.config.max_pending};
};

}  // namespace towline
