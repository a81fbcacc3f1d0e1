#pragma once

#include "progress/membership/liveness.hpp"
#include "progress/operations/point_to_point.hpp"

namespace towline {

/// Gives up sends. Only the receiver knows whether a receive has got too far for that, so the sender asks, and waits
/// for the answer however long it takes.
class Recalls {
 public:
  Recalls(const Context& context, Outbox& outbox, Lifecycle& lifecycle, const HeldMessages& held_messages,
          PointToPoint& point_to_point, Liveness& liveness)
      : context_(context),
        outbox_(outbox),
        lifecycle_(lifecycle),
        held_messages_(held_messages),
        point_to_point_(point_to_point),
        liveness_(liveness) {}

  /// The send gets `failure` if its receiver agrees. Otherwise its time starts anew. An `aborted` one insists.
  void give_up(Request& send, const Failure& failure) {
    const int peer = send.transfer.peer;
    const bool insists = failure.code == Errc::aborted;
    if (!open_.try_emplace(send.serial, send, failure, liveness_).second) return;
    outbox_.post(peer, {{.verb = Verb::recall, .detail = insists, .id = send.transfer.id, .bytes = send.serial}});
  }

  [[nodiscard]] bool is_open(const Request& send) const { return open_.contains(send.serial); }
  void forget(const Request& send) { open_.erase(send.serial); }

  /// Takes a recall or a recalled.
  void handle(int peer, const Header& header) {
    if (header.verb == Verb::recall) {
      HeldMessage* message = held_messages_.find(peer, header.id);
      const bool granted = message == nullptr || point_to_point_.recall(*message, header.detail != 0);
      outbox_.post(peer, {{.verb = Verb::recalled, .detail = granted, .bytes = header.bytes}});
      return;
    }
    const auto answered = open_.extract(header.bytes);
    if (answered.empty()) return;
    Request& send = answered.mapped().send;
    // If the receiver no longer had the message, what it said as it took or refused it has come before this.
    if (header.detail != 0 && !send.committed()) {
      lifecycle_.time_out(send, std::move(answered.mapped().failure));
    } else {
      send.moved = context_.now;
    }
  }

 private:
  struct Recall {
    Recall(Request& request, Failure reason, Liveness& liveness)
        : send(request), failure(std::move(reason)), need(liveness, request.transfer.peer) {}

    Request& send;
    Failure failure;
    Liveness::Need need;
  };

  const Context& context_;
  Outbox& outbox_;
  Lifecycle& lifecycle_;
  const HeldMessages& held_messages_;
  PointToPoint& point_to_point_;
  Liveness& liveness_;
  std::map<std::uint64_t, Recall> open_;  ///< By the send's serial number.
};

}  // namespace towline
