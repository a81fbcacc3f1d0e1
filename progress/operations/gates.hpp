#pragma once

#include "progress/operations/overlaps.hpp"
#include "progress/operations/point_to_point.hpp"

namespace towline {

/// Keeps requests from their buffers until those are ready. It is told when an earlier operation or a followed future
/// ends, and it looks through the GPUs' gates when one has fired.
class Gates : Foundation {
 public:
  Gates(const Foundation& foundation, Sender& sender, Receiver& receiver, PointToPoint& point_to_point,
        const Overlaps& overlaps)
      : Foundation(foundation),
        sender_(sender),
        receiver_(receiver),
        point_to_point_(point_to_point),
        overlaps_(overlaps) {}

  void watch(Request& request);
  void notice(std::shared_ptr<Signal> signal);
  /// For a request that has let go of its buffers.
  void release_followers(Request& ended);
  /// Returns whether any fired or failed, or are still to be looked at.
  bool poll();

 private:
  void line_up(Request& request);
  void take_signals();
  bool test(Request& request);
  void fail(Request& request, const Error& cause);
  void go_on(Request& request);

  Sender& sender_;
  Receiver& receiver_;
  PointToPoint& point_to_point_;
  const Overlaps& overlaps_;
  std::vector<std::shared_ptr<Signal>> due_;  ///< They and their requests are both here.
  std::uint64_t news_ = 0;                    ///< `gate_news` as this pass began.
  List<Gating, &Gating::hook> fresh_;         ///< Not yet tested in this pass.
  List<Gating, &Gating::hook> tested_;        ///< Older than those.
};

}  // namespace towline
