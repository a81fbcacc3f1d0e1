#pragma once

#include <algorithm>
#include <limits>

#include "progress/base/time.hpp"
#include "progress/kernels/copy.hpp"

namespace towline::shm {

/// Fills the slots that one peer was the last to read, as happens when data flows only towards it.
///
/// If the two cores share a cache, plain stores are faster. If not, taking each line from the peer costs twice as much
/// as streaming past the caches. Threads move between cores, and a virtual machine hides which they are, so both ways
/// are timed as they are used.
class ColdCopier {
 public:
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) {
    if (bytes < least_timed_bytes) return copy_bytes(to, from, bytes);
    const bool streams = streams_next();
    const Time began = steady_now();
    if (streams) {
      copy_streaming(to, from, bytes);
    } else {
      copy_bytes(to, from, bytes);
    }
    note(streams, static_cast<double>((steady_now() - began).count()) / static_cast<double>(bytes));
  }

  [[nodiscard]] bool streams_next() const {
    const bool streaming_pays = streaming_cost_ * streaming_handicap < plain_cost_;
    const bool tries_other = copies_ % copies_per_trial == 1;
    return streaming_pays != tries_other;
  }

  /// A cost is a time for each byte. It rises only slowly, since the thread may have lost its core during the copy.
  void note(bool streamed, double cost) {
    double& known = streamed ? streaming_cost_ : plain_cost_;
    known = std::min(cost, known * 1.25);
    ++copies_;
  }

 private:
  static constexpr std::size_t least_timed_bytes = 16 << 10;
  static constexpr unsigned copies_per_trial = 64;
  /// The reader of streamed data has to fetch it from memory, which the writer's time does not show.
  static constexpr double streaming_handicap = 1.5;

  double plain_cost_ = std::numeric_limits<double>::infinity();
  double streaming_cost_ = std::numeric_limits<double>::infinity();
  unsigned copies_ = 0;
};

}  // namespace towline::shm
