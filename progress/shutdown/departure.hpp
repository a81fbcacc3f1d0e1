#pragma once

#include "progress/request/foundation.hpp"
#include "progress/shutdown/ending.hpp"
#include "progress/transfer/chunks.hpp"

namespace towline {

/// Takes a rank out of a joined world, while the others go on. It first tells them all that they might later have
/// asked: how far it came with each channel's collectives, and which reports it picked. Then it says `Depart`, and
/// stays until each has answered `Release`, which a peer does once the last chunk between the two has landed.
class Departure final : public Ending, Foundation {
 public:
  Departure(const Foundation& foundation, Transport& transport, const Chunks& chunks)
      : Foundation(foundation), transport_(transport), chunks_(chunks) {}

  void finish() override;
  void review_losses() override {}
  [[nodiscard]] std::vector<int> awaited() const override;
  void handle(int peer, wire::Depart /*depart*/) { to_part_with_.push_back(peer); }
  void handle(int peer, wire::Release /*release*/) { part_with(peer); }
  /// Returns whether a peer has parted since the last call.
  bool poll() {
    if (!to_part_with_.empty()) release_peers();
    if (stage_ == Stage::done || stage_ == Stage::draining) try_to_end();
    return std::exchange(partings_seen_, peers_.parted.size()) != peers_.parted.size();
  }

 private:
  void release_peers();
  void part_with(int peer);
  void try_to_end();

  Transport& transport_;
  const Chunks& chunks_;
  std::vector<int> to_part_with_;  ///< They have said `Depart`.
  std::size_t partings_seen_ = 0;
};

}  // namespace towline
