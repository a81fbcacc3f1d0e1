#pragma once

#include "progress/membership/queries.hpp"

namespace towline {

/// Decides that a peer is lost, and is the only part with a timer on one. A peer that is among some `Needs`
/// is pinged, one ping at a time, and is lost once it has been silent for `Config::lost_after` with a ping unanswered.
/// In a joined world it is also lost when its connections break, and each rank is watched by the one before it.
///
/// Lost is for good, and for all. The rank that finds it tells every other, and each passes that on to those it has
/// met, in case the finder is cut off. Whoever stops listening to a rank tells it so. A rank that hears of its own loss
/// tells the others too, and from then on all are lost to it.
class Liveness {
 public:
  Liveness(Context& context, Peers& peers, Transport& transport, Outbox& outbox)
      : context_(context), peers_(peers), transport_(transport), outbox_(outbox) {
    watch_successor();
  }

  void handle(int peer, const wire::Ping& ping) { outbox_.post(peer, wire::Pong{ping.query}); }
  void handle(int peer, const wire::Pong& pong);
  void handle(int peer, const wire::Lost& lost);
  /// The peer takes this rank to be lost, and had no room to say more.
  void note_expulsion(int peer);
  /// This rank gives itself up, which takes no peer's word.
  void withdraw(const std::string& cause);
  void note_breakage(int peer, Breakage breakage);
  /// Call it whenever a rank has gone.
  void watch_successor();
  void poll() {
    if (context_.now >= next_alarm()) look_at_peers();
  }
  [[nodiscard]] Time next_alarm() const {
    return peers_.needed.empty() && probes_.empty() ? never : last_look_ + tick_;
  }
  /// Whether a needed peer has kept a ping waiting: it stands still, or its link is full.
  [[nodiscard]] bool is_in_doubt(int peer) const;
  /// Whether a rank has been lost since the last call.
  bool take_news() { return std::exchange(news_, false); }
  /// As users see it: a rank that is lost itself does not list the others for that.
  [[nodiscard]] const std::set<int>& known_lost() const { return known_lost_; }

 private:
  struct Probe {
    Time since{};
    Time answered{};
    Time silence{};  ///< Since it was pinged or heard, less the time in which this rank stood still.
  };

  void update_probes();
  void look_at_peers();
  void find_lost(int rank, const std::string& cause, bool died);
  void learn(int rank, const std::string& evidence, bool died);
  void cut_off(int peer, const std::string& evidence);

  Context& context_;
  Peers& peers_;
  Transport& transport_;
  Outbox& outbox_;
  const Time tick_ =
      std::clamp<Time>(context_.config.lost_after / 8, std::chrono::milliseconds(1), std::chrono::milliseconds(100));
  std::map<int, Probe> probes_;                 ///< Of the peers that were needed at the last look.
  Queries<> pings_{context_, peers_, outbox_};  ///< By peer.
  Time last_look_{};
  std::set<int> known_lost_;
  bool news_ = false;
};

}  // namespace towline
