#pragma once

#include <array>
#include <deque>

#include "progress/transport/shm/segment.hpp"
#include "progress/transport/transport.hpp"

namespace towline::shm {

/// Reaches the ranks of its node through their segments, and leaves the others to another transport.
///
/// Each pair of ranks has a ring of its own, so one that freezes in mid-write holds up no other. A chunk goes into the
/// slot that its receiver named, and a record in the ring says so. A peer gets a few of the common slots, or if the
/// others hold them all, its small spare one. That goes for each kind of slot.
class ShmTransport final : public Transport {
 public:
  /// `size` is the number of world ranks. The segments are borrowed until `close`.
  ShmTransport(Transport& remote, const Node& node, int size, std::size_t packet_bytes);

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override;
  void send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) override;
  void receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) override;
  /// The slots that the peer was asked to fill are never used again, since it may yet wake and write them.
  void disconnect(int peer) override;
  void expel(int peer) override;
  [[nodiscard]] bool over_tcp(int peer) const override { return !shares_memory(peer) && remote_.over_tcp(peer); }
  bool poll(const Deliver& deliver) override;

  [[nodiscard]] bool shares_memory(int peer) const override {
    return by_rank_[peer] != nullptr && by_rank_[peer]->segment != nullptr;
  }
  [[nodiscard]] bool is_cpu_neighbour(int peer) const override {
    return by_rank_[peer] != nullptr && !by_rank_[peer]->has_gpu;
  }
  [[nodiscard]] bool has_slot_for(int peer, SlotKind kind) const override;
  Slot take_slot(int peer, SlotKind kind) override;
  [[nodiscard]] std::span<std::byte> gpu_slot_at(int peer, int tag) const override;
  void give_back(int slot) override;
  [[nodiscard]] bool rings_doorbell() const override { return all_local_; }
  [[nodiscard]] bool has_news() const override;
  void drive_mpi() override {
    if (all_local_) remote_.poll([this](int peer, std::span<const std::byte>) { reject_packet(peer); });
  }

  /// Nothing may be in flight. From then on it touches no segment.
  void close() { due_.clear(); }

 private:
  /// A record that waits for room in a ring.
  struct Outgoing {
    Record record;
    const std::byte* body;
    Completion* completion;
  };
  struct Peer : Node::Member {
    int index = 0;
    RingWriter out{};
    RingReader in{};
    std::deque<Outgoing> waiting{};
    std::vector<std::byte> parts{};  ///< Of a packet that did not fit in one record.
    std::array<int, 2> slots{};      ///< Of each kind, that are taken for it.
    bool lost = false;
  };
  struct SlotUse {
    Peer* peer = nullptr;
    Completion* completion = nullptr;  ///< Until the chunk has come.
    std::size_t bytes = 0;
    bool forfeit = false;  ///< A lost peer may write it.
  };

  void send(Peer& peer, const Outgoing& outgoing);
  bool write(Peer& peer, Outgoing& outgoing);
  void tell(const Peer& peer) const;
  void serve(Peer& peer, const Deliver& deliver);
  void take_packet(Peer& peer, Record record, std::span<const std::byte> body, const Deliver& deliver);
  void take_chunk(const Peer& peer, Record record);
  void forfeit(SlotUse& use);
  void reject(const Peer& peer);
  [[nodiscard]] SlotKind at_hand(SlotKind kind) const { return layout_.gpu_slot_bytes > 0 ? kind : SlotKind::host; }

  Transport& remote_;
  const Layout layout_;
  const int own_;
  const std::size_t packet_bytes_;
  std::byte* const segment_;
  std::vector<Peer> peers_;     ///< By index on the node.
  std::vector<Peer*> by_rank_;  ///< Null for those on other nodes.
  bool all_local_ = false;
  std::vector<std::uint64_t> due_;  ///< Like the segment's news, for rings that were left with records.
  std::vector<SlotUse> slots_;
  std::array<std::vector<int>, 2> free_slots_;  ///< The common ones of each kind.
  std::vector<Completion*> due_completions_;    ///< For the next `poll`, with no bytes received.
};

}  // namespace towline::shm
