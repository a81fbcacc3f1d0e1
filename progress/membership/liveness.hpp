#pragma once

#include <map>
#include <set>

#include "progress/transport/outbox.hpp"

namespace towline {

/// Decides that a peer is lost, and is the only part with a timer on one. A part that is giving an operation up, and
/// cannot do so without a peer's word, holds a `Need` for that peer and simply waits. The peer is then pinged, one
/// ping at a time, and is lost once it has been silent for `Config::lost_after` with a ping unanswered.
///
/// Lost is for good, and for all. The rank that finds it tells every other, and each passes that on to those it has
/// met, in case the finder is cut off. Whoever stops listening to a rank tells it so. A rank that hears of its own loss
/// tells the others too, and from then on all are lost to it.
class Liveness {
 public:
  class Need {
   public:
    Need(Liveness& liveness, int peer) : liveness_(liveness), peer_(peer) { liveness_.add_need(peer_); }
    Need(const Need&) = delete;
    Need& operator=(const Need&) = delete;
    ~Need() { liveness_.drop_need(peer_); }

   private:
    Liveness& liveness_;
    int peer_;
  };
  /// By world rank.
  using Needs = std::map<int, Need>;

  Liveness(const Context& context, Peers& peers, Transport& transport, Outbox& outbox)
      : context_(context), peers_(peers), transport_(transport), outbox_(outbox) {}

  /// Takes a ping, pong or lost.
  void handle(int peer, const Envelope& envelope);
  /// The peer takes this rank to be lost, and had no room to say more.
  void note_expulsion(int peer);
  void poll() {
    if (!watches_.empty() && context_.now >= next_alarm()) look_at_peers();
  }
  [[nodiscard]] Time next_alarm() const { return watches_.empty() ? never : last_look_ + tick_; }
  /// Whether a needed peer has kept a ping waiting: it stands still, or its link is full.
  [[nodiscard]] bool is_in_doubt(int peer) const;
  /// Whether a rank has been lost since the last call.
  bool take_news() { return std::exchange(news_, false); }
  /// Makes sure that the peer knows of all the losses that this rank does, before it reads what is posted next.
  void tell_losses(int peer);
  /// As users see it: a rank that is lost itself does not list the others for that.
  [[nodiscard]] const std::set<int>& known_lost() const { return known_lost_; }

 private:
  struct Watch {
    int needs = 0;
    Time since{};
    Time pinged{};
    Time ponged{};
    bool pong_due = false;
    Time silence{};  ///< Since it was pinged or heard, less the time in which this rank stood still.
  };

  void add_need(int peer);
  void drop_need(int peer);
  void look_at_peers();
  void note_pong(int peer, Time pinged);
  void find_lost(int peer);
  void learn(int rank, const std::string& evidence);
  void cut_off(int peer, const std::string& evidence);
  void notify(int peer, int lost_rank, std::string_view evidence);

  const Context& context_;
  Peers& peers_;
  Transport& transport_;
  Outbox& outbox_;
  const Time tick_ =
      std::clamp<Time>(context_.config.lost_after / 8, std::chrono::milliseconds(1), std::chrono::milliseconds(100));
  std::map<int, Watch> watches_;  ///< Of the peers that are needed.
  Time last_look_{};
  std::set<int> known_lost_;
  std::map<int, std::size_t> told_;  ///< How many losses there were when each peer was last told them.
  bool news_ = false;
};

}  // namespace towline
