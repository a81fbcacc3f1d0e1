#pragma once

#include "progress/ledger.hpp"
#include "progress/matcher.hpp"

namespace towline {

struct Engine;

/// Runs `send`, `recv` and `recv_message`: it matches them, and hands the bytes to the sender and the receiver.
class PointToPoint {
 public:
  explicit PointToPoint(Engine& engine);

  void send(Request& request);
  void receive(Request& request);
  /// Takes an eager or announced message.
  void handle(int peer, const Envelope& envelope);
  /// Fails the channel's unmatched receives that nothing can match any more, now that a rank has left.
  void fail_hopeless_receives(Ledger& ledger);
  /// Turns away the channel's unmatched messages, now that this rank has left.
  void refuse_unmatched(Ledger& ledger);

 private:
  bool accept(Request& request, int peer, const Header& header);
  void fail_if_hopeless(Request& request);
  void refuse(int peer, const Header& header);

  Engine& engine_;
  Matcher matcher_;
};

}  // namespace towline
