#pragma once

#include <bit>
#include <vector>

#include "progress/base/doorbell.hpp"
#include "progress/transport/shm/ring.hpp"

namespace towline {

/// Chunks that a GPU must read or write have slots of their own. Those are larger, and registered with the driver. A
/// GPU that stands still then delays no host data.
enum class SlotKind : bool { host, gpu };

namespace shm {

/// Where things lie in a segment. Each rank of a node has one, for all that comes to it, and it starts as zeros:
///
///   each sender's ring | the host's pool | the GPUs' pool
///
/// A pool has the common slots, and then a spare one for each sender. A slot's number counts them in that order.
/// Senders go by their index on the node. Every size is a multiple of a cache line.
struct Layout {
  /// Rings shrink as the ranks grow, so that a node's memory does not grow with their square. The host's slots stay in
  /// the cache. A GPU's are as large as it takes for the bus to outlast the driver calls of a copy.
  static Layout for_node(int ranks, bool has_gpu) {
    return {.ranks = ranks,
            .ring_bytes = std::clamp<std::size_t>(std::bit_floor((2U << 20) / ranks), 16 << 10, 64 << 10),
            .spare_bytes = 8 << 10,
            .slot_bytes = 128 << 10,
            .slots_per_peer = 4,
            .slots = std::min(16, 4 * ranks),
            .gpu_slot_bytes = has_gpu ? 512U << 10 : 0};
  }

  [[nodiscard]] std::size_t bytes() const { return start_of(SlotKind::gpu) + bytes_of(SlotKind::gpu); }
  [[nodiscard]] int slot_count() const { return first_of(SlotKind::gpu) * (gpu_slot_bytes > 0 ? 2 : 1); }
  [[nodiscard]] int first_of(SlotKind kind) const { return kind == SlotKind::gpu ? slots + ranks : 0; }
  [[nodiscard]] SlotKind kind_of(int number) const { return static_cast<SlotKind>(number >= first_of(SlotKind::gpu)); }
  [[nodiscard]] int spare_of(int sender, SlotKind kind) const { return first_of(kind) + slots + sender; }
  [[nodiscard]] bool is_common(int number) const { return number < spare_of(0, kind_of(number)); }
  [[nodiscard]] bool may_write(int sender, int number) const {
    return number >= 0 && number < slot_count() && (is_common(number) || number == spare_of(sender, kind_of(number)));
  }

  [[nodiscard]] Ring ring(std::byte* segment, int sender) const {
    std::byte* start = segment + start_of(sender);
    return {reinterpret_cast<RingState*>(start), {start + sizeof(RingState), ring_bytes}};
  }
  [[nodiscard]] std::span<std::byte> pool(std::byte* segment, SlotKind kind) const {
    return {segment + start_of(kind), bytes_of(kind)};
  }
  [[nodiscard]] std::span<std::byte> slot(std::byte* segment, int number) const {
    const SlotKind kind = kind_of(number);
    const int index = number - first_of(kind);
    if (index < slots) return pool(segment, kind).subspan(index * each_of(kind), each_of(kind));
    return pool(segment, kind).subspan(slots * each_of(kind) + (index - slots) * spare_bytes, spare_bytes);
  }

  [[nodiscard]] std::size_t each_of(SlotKind kind) const { return kind == SlotKind::gpu ? gpu_slot_bytes : slot_bytes; }
  [[nodiscard]] std::size_t bytes_of(SlotKind kind) const {
    return each_of(kind) > 0 ? slots * each_of(kind) + ranks * spare_bytes : 0;
  }
  [[nodiscard]] std::size_t start_of(int sender) const { return sender * (sizeof(RingState) + ring_bytes); }
  /// The GPUs' pool starts on a page, since pages are what the driver pins.
  [[nodiscard]] std::size_t start_of(SlotKind kind) const {
    constexpr std::size_t page = 4096;
    return kind == SlotKind::gpu ? (start_of(ranks) + bytes_of(SlotKind::host) + page - 1) & -page : start_of(ranks);
  }

  int ranks = 0;
  std::size_t ring_bytes = 0;
  std::size_t spare_bytes = 0;
  std::size_t slot_bytes = 0;
  int slots_per_peer = 0;
  int slots = 0;
  std::size_t gpu_slot_bytes = 0;  ///< With 0 there is no pool for GPUs, as no rank of the node has a driver.
};

/// The ranks of one node, as one of them has mapped them.
struct Node {
  struct Member {
    int rank = 0;
    bool has_gpu = false;
    std::byte* segment = nullptr;  ///< Null unless each of the two has mapped the other's.
    Doorbell* doorbell = nullptr;
    int doorbell_event = -1;  ///< In a joined world.

    void ring() const {
      doorbell->ring();
      if (doorbell_event >= 0) doorbell->ring_event(doorbell_event);
    }
  };

  Layout layout{};
  int own = 0;  ///< This rank's index.
  std::vector<Member> members{};
  bool all_mapped = false;  ///< Every member has mapped every other's segment.
};

}  // namespace shm
}  // namespace towline
