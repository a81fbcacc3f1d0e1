#pragma once

#include "progress/operations/point_to_point.hpp"
#include "progress/outcomes/failures.hpp"
#include "progress/shutdown/ending.hpp"

namespace towline {

/// Ends a runtime. A rank that submits nothing more says `Leave` to every rank that it has met, or meets later, and
/// goes on answering. Once nothing is pending, its `Ending` takes over.
///
/// A rank that stays answers a `Leave` with a `Farewell`. Unmatched receives fail only once all those ranks have said
/// one of the two, since an eager message may be on its way until then.
///
/// A peer may take as long as it likes to leave. Once shutdown has waited for `Config::timeout`, it must also answer.
class Shutdown : Foundation {
 public:
  Shutdown(const Foundation& foundation, PointToPoint& point_to_point, Collectives& collectives, Failures& failures,
           Ending& ending)
      : Foundation(foundation),
        point_to_point_(point_to_point),
        collectives_(collectives),
        failures_(failures),
        ending_(ending) {}

  /// The last request has been admitted.
  void leave(Exit exit);
  [[nodiscard]] bool over() const { return ending_.stage() == Ending::Stage::over; }
  /// Whether all that it has met have left, so that the end is likely near.
  [[nodiscard]] bool nears_end() const { return leavers_.size() + peers_.lost.size() >= peers_.met.size(); }

  /// Fails the channel's collectives that a rank which has left or closed it never submitted, asking it first if need
  /// be.
  void check_members(ChannelState& channel);
  /// A rank has left or closed the channel, having come this far with its collectives.
  void note_absence(int peer, const wire::Count& count);
  /// Like any envelope that introduces its sender, it has done that by the time it comes here.
  static void handle(int /*peer*/, wire::Hello /*hello*/) {}
  void handle(int peer, wire::Leave leave);
  void handle(int peer, wire::Farewell /*farewell*/) { note_flushed(peer, Presence::flushed); }
  void handle(int peer, const wire::CountQuestion& question);
  void handle(int peer, const wire::Count& count) { note_absence(peer, count); }
  void review_losses();
  void review_partings();
  /// Whether `poll` may have something to do.
  [[nodiscard]] bool is_due() const { return peers_.leaving || leavers_seen_ != leavers_.size(); }
  void poll(bool disputes_pending);
  /// For the very end: frees the messages that nobody took, and counts them in a warning.
  void drop_untaken();

 private:
  void note_flushed(int peer, Presence presence);
  void count_parted(ChannelState& channel);
  void need_answers();
  [[nodiscard]] std::vector<int> stayers() const;
  [[nodiscard]] std::string what_it_waits_for() const;

  PointToPoint& point_to_point_;
  Collectives& collectives_;
  Failures& failures_;
  Ending& ending_;
  std::vector<int> leavers_;
  std::size_t leavers_seen_ = 0;
  std::size_t told_ = 0;     ///< Of the ranks that it has met.
  std::size_t flushed_ = 0;  ///< Those of them that have sent their last message to this rank.
  Needs needs_{peers_};
  bool reported_ = false;
};

}  // namespace towline
