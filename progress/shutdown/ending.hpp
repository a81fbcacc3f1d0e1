#pragma once

#include <cstdint>
#include <vector>

#include "progress/base/time.hpp"

namespace towline {

/// The last part of shutdown, once nothing is pending on this rank. In an MPI world all ranks end together, by
/// `Termination`. In a joined world each goes by itself, by `Departure`.
class Ending {
 public:
  enum class Stage : std::uint8_t { working, done, draining, over };

  /// Nothing is pending on this rank, which has left.
  virtual void finish() = 0;
  virtual void review_losses() = 0;
  /// The ranks whose word it waits for.
  [[nodiscard]] virtual std::vector<int> awaited() const = 0;

  [[nodiscard]] Stage stage() const { return stage_; }
  /// When this rank stopped sending, or zero.
  [[nodiscard]] Time closed_at() const { return closed_at_; }

 protected:
  ~Ending() = default;

  Stage stage_ = Stage::working;
  Time closed_at_{};
};

}  // namespace towline
