#pragma once

#include "progress/operations/matcher.hpp"
#include "progress/operations/tombstones.hpp"
#include "progress/transfer/receiver.hpp"
#include "progress/transfer/sender.hpp"

namespace towline {

/// Whether no later receive can have gone ahead of this one, so that its match can be undone with no harm to the order.
inline bool keeps_its_place(const MessageRequest& receive) {
  return receive.post_hook.is_linked() || receive.match == receive.channel_state().matching.matches;
}

/// Runs sends and receives: it matches them, and hands the bytes to the sender and the receiver.
///
/// Both ends of a message agree. Until it is committed, the end that times out rolls back: a message returns to its
/// place among the unexpected ones, or a receive to its place among the posted ones.
class PointToPoint : Foundation {
 public:
  PointToPoint(const Foundation& foundation, HeldMessages& held_messages, Sender& sender, Receiver& receiver)
      : Foundation(foundation), held_messages_(held_messages), sender_(sender), receiver_(receiver) {}

  /// Returns whether the send was eager, and so is over.
  bool send(MessageRequest& request);
  void receive(MessageRequest& request);
  void handle(int peer, const wire::Message& message);
  void handle(int peer, const wire::ChannelName& name);
  void handle(int peer, const wire::Withdraw& withdraw);
  /// The sender of a rendezvous message wants to give it up. Returns whether it may, and then the message is no more.
  /// It may where the receive could roll back itself, or if it `insists`, wherever the two are not both ready.
  bool recall(HeldMessage& message, bool insists);
  /// Whether the receive can give its message back with no harm to the order, and no loss of work. One that is under
  /// way goes on, or a message that takes longer than its timeout would start anew for ever.
  [[nodiscard]] bool can_roll_back(const MessageRequest& receive) const;
  /// Looks at a request that was woken. Returns whether it is over.
  bool advance(MessageRequest& request);
  /// Winds down a request that has failed.
  void stop(MessageRequest& request, const Fault& fault);
  /// Takes a receive out of the matching.
  void unpost(MessageRequest& receive);
  /// An unmatched receive has failed with its gate. A rendezvous message that comes for it will be turned away.
  void leave_tombstone(const MessageRequest& receive, Failure failure) { tombstones_.add(receive, std::move(failure)); }
  /// The channel has failed or is closed, or a rank has left or is lost: ends what can no longer succeed.
  void review(ChannelState& channel);
  /// Frees the messages that nobody took, and returns how many they were.
  std::size_t drop_unexpected(ChannelState& channel);

 private:
  void name_channel(const MessageRequest& send);
  void pair_all();
  void pair(MessageRequest& receive, HeldMessage& message);
  void remove_pair(MessageRequest& receive);
  bool accept(MessageRequest& receive, int peer, const wire::Address& address, const wire::Body& body);
  void keep(ChannelState& channel, HeldMessage& message);
  void roll_back(HeldMessage& message);
  void drop(HeldMessage& message);
  bool meets_tombstone(int peer, const wire::Message& message, const Request* rival);
  [[nodiscard]] std::optional<Errc> absence_of(const MessageRequest& request) const;
  [[nodiscard]] const std::string* loss_of(const MessageRequest& request) const;
  void greet_senders(const MessageRequest& receive);
  void fail_if_hopeless(MessageRequest& receive);
  void refuse(int peer, const wire::Body& body, const Failure& failure);

  HeldMessages& held_messages_;
  Sender& sender_;
  Receiver& receiver_;
  Matcher matcher_{context_.memory};
  Tombstones tombstones_{context_.config.max_pending};
};

}  // namespace towline
