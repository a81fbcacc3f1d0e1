#pragma once

#include "progress/membership/queries.hpp"
#include "progress/operations/point_to_point.hpp"

namespace towline {

/// Gives up sends. Only the receiver knows whether a receive has got too far for that, so the sender asks, and waits
/// for the answer however long it takes. If the receiver stays silent, `Liveness` declares it lost, which fails the
/// send.
class Recalls : Foundation {
 public:
  Recalls(const Foundation& foundation, const HeldMessages& held_messages, PointToPoint& point_to_point)
      : Foundation(foundation), held_messages_(held_messages), point_to_point_(point_to_point) {}

  /// The send gets `failure` if its receiver agrees. Otherwise its time starts anew. An `aborted` one insists.
  void give_up(MessageRequest& send, const Failure& failure) {
    if (is_open(send)) return;
    const wire::Recall recall{.id = send.transfer.id, .insists = failure.code == Errc::aborted};
    queries_.ask(queries_.open(send.serial, {&send, failure}), send.transfer.peer, recall);
  }

  [[nodiscard]] bool is_open(const Request& send) const { return queries_.contains(send.serial); }
  void forget(const Request& send) { queries_.close(send.serial); }

  void handle(int peer, const wire::Recall& recall) {
    HeldMessage* message = held_messages_.find(peer, recall.id);
    const bool granted = message == nullptr || point_to_point_.recall(*message, recall.insists);
    outbox_.post(peer, wire::RecallAnswer{recall.query, granted});
  }

  void handle(int peer, const wire::RecallAnswer& answer) {
    auto* query = queries_.take_answer(peer, answer.query);
    if (query == nullptr) return;
    Request& send = *query->state.send;
    // A receiver that no longer has the message grants it too. Its last pull then came first, and committed the send.
    if (answer.granted && !send.committed()) {
      lifecycle_.time_out(send, std::move(query->state.failure));
    } else {
      send.timer.restarted = context_.now;
    }
    forget(send);
  }

 private:
  struct Attempt {
    Request* send = nullptr;
    Failure failure;
  };

  const HeldMessages& held_messages_;
  PointToPoint& point_to_point_;
  Queries<Attempt> queries_{context_, peers_, outbox_, {.needs_answers = true}};  ///< By the send's serial number.
};

}  // namespace towline
