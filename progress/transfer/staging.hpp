#pragma once

#include <cstddef>
#include <vector>

#include "progress/device/device.hpp"

namespace towline {

/// One direction's share of the pinned memory. Sends get the first third. Receives get the rest, in slots of two
/// chunks, because a reduction stages both its operands. A slot is taken only once both ends of a transfer are ready,
/// so whoever waits for one never waits for a rank to submit.
///
/// A peer gets another slot only while it has fewer than are free. So one that stalls keeps at most half of them, a
/// second half of the rest, and so on.
class Staging {
 public:
  enum class Side : bool { send, receive };

  Staging(Side side, std::size_t chunk_bytes, int peers) : side_(side), chunk_bytes_(chunk_bytes), peers_(peers) {}

  /// A slot, or null if the peer has had its share.
  std::byte* take(const Device& device, int peer) {
    if (taken_.empty()) carve(device.pinned());
    if (taken_[peer] >= free_.size()) return nullptr;
    ++taken_[peer];
    std::byte* slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void give_back(std::byte* slot, int peer) {
    --taken_[peer];
    free_.push_back(slot);
  }

 private:
  void carve(std::span<std::byte> pinned) {
    const std::size_t slots = pinned.size() / (3 * chunk_bytes_);
    for (std::size_t i = 0; i < slots; ++i)
      free_.push_back(&pinned[(side_ == Side::send ? i : slots + 2 * i) * chunk_bytes_]);
    taken_.resize(peers_);
  }

  Side side_;
  std::size_t chunk_bytes_;
  int peers_;
  std::vector<std::size_t> taken_;  ///< By peer, once there is pinned memory.
  std::vector<std::byte*> free_;
};

}  // namespace towline
