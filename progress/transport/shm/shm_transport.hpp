#pragma once

#include <deque>

#include "progress/base/context.hpp"
#include "progress/transport/shm/cold_copier.hpp"
#include "progress/transport/shm/slots.hpp"
#include "progress/transport/transport.hpp"

namespace towline::shm {

/// Reaches the ranks of its node through their segments, and leaves the others to another transport.
///
/// Each pair of ranks has a ring of its own, so one that freezes in mid-write delays no other. A chunk goes into the
/// slot that its receiver named, or one that is traded for it, and a record in the ring says so.
class ShmTransport final : public Transport {
 public:
  /// The segments are borrowed until `close`.
  ShmTransport(Context& context, Transport& remote, const Node& node, std::size_t packet_bytes);

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override;
  void send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) override;
  void receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) override;
  void disconnect(int peer) override;
  void expel(int peer) override;
  void watch(int peer) override { remote_.watch(peer); }
  [[nodiscard]] bool over_tcp(int peer) const override { return !slots_.shares_memory(peer) && remote_.over_tcp(peer); }
  bool poll(const Listener& listener) override;

  Slots& slots() { return slots_; }

  // For a thread that is about to sleep.

  /// Whether every peer shares memory with this rank.
  [[nodiscard]] bool all_local() const { return all_local_; }
  /// Whether a peer is reached through MPI, which wakes no thread, and which only the progress thread may call.
  [[nodiscard]] bool polls_mpi() const { return !all_local_ && !context_.joined; }
  /// Whether `poll` has something from shared memory to report now.
  [[nodiscard]] bool has_news() const;
  /// If `poll` has no need of MPI, this lets MPI advance the program's own requests.
  void drive_mpi() {
    if (!all_local_ || context_.joined) return;
    remote_.poll({.on_packet = [this](int peer, auto /*packet*/) { fatal_error_.set_malformed_packet(peer); }});
  }

  /// Nothing may be in flight. From then on it touches no segment.
  void close() { polled_.clear(); }

 private:
  /// The body of a chunk's record.
  struct FilledSlot {
    std::int32_t named = 0;
    std::int32_t filled = 0;
    std::uint32_t bytes = 0;
  };
  /// A record that waits for room in a ring.
  struct Outgoing {
    Record record;
    const std::byte* packet = nullptr;
    FilledSlot chunk{};
    Completion* completion = nullptr;
  };
  /// A chunk that has been pulled.
  struct Landing {
    int tag = 0;
    std::size_t bytes = 0;
    Completion* completion = nullptr;
  };
  struct Peer : Node::Member {
    RingWriter out{};
    RingReader in{};
    std::deque<Outgoing> waiting{};
    std::vector<std::byte> parts{};  ///< Of a packet that did not fit in one record.
    std::vector<Landing> landings{};
    ColdCopier cold_copier{};
    bool lost = false;
    bool dead = false;
    bool expelled = false;  ///< It has been expelled, and that was the last record for it.
  };

  void send(Peer& peer, const Outgoing& outgoing);
  bool write(Peer& peer, Outgoing& outgoing);
  static bool has_news(const Peer& peer) {
    return !peer.in.empty() || (!peer.waiting.empty() && !peer.expelled && peer.out.was_answered());
  }
  bool poll_remote(const Listener& listener);
  void note_death(Peer& peer, const Listener& listener);
  void serve(Peer& peer, const Listener& listener);
  void take_packet(Peer& peer, Record record, std::span<const std::byte> body, const Listener& listener);
  void take_chunk(Peer& peer, std::span<const std::byte> body);
  bool takes_chunk_at_once(Peer& peer);
  void cut_short(Peer& peer);
  void reject(const Peer& peer);
  Peer& local(int peer) { return peers_[slots_.index_of(peer)]; }

  const Context& context_;
  FatalError& fatal_error_;
  Transport& remote_;
  const std::size_t packet_bytes_;
  std::vector<Peer> peers_;    ///< By index on the node.
  std::vector<Peer*> polled_;  ///< Those that share memory with this rank.
  Slots slots_;
  bool all_local_ = false;
  Time next_look_for_deaths_{};
  std::uint64_t chunks_sent_in_a_row_ = 0;    ///< With none received.
  std::vector<Completion*> due_completions_;  ///< For the next `poll`, with no bytes received.
};

}  // namespace towline::shm
