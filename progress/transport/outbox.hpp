#pragma once

#include <type_traits>
#include <vector>

#include "progress/base/context.hpp"
#include "progress/base/list.hpp"
#include "progress/transport/peers.hpp"
#include "progress/transport/transport.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {

/// Packs the envelopes that wait for one peer into one packet, which fuses small operations with no timer.
class Outbox {
 public:
  Outbox(Context& context, Transport& transport, Peers& peers)
      : context_(context),
        transport_(transport),
        peers_(peers),
        packet_bytes_(packet_bytes(context.config)),
        lines_(context.size) {}
  ~Outbox();

  static std::size_t packet_bytes(const Config& config);

  /// Copies the envelope. It leaves at the next `flush`, after those that were posted before it.
  ///
  /// The peer first hears of every loss that this rank knows. Otherwise it might take what a loss has caused here, such
  /// as a collective that never finished, for a fault of another kind.
  template <class Envelope>
  void post(int peer, const Envelope& envelope) {
    if (peers_.is_gone(peer) || (closed_ && !wire::OutlastsDrain<Envelope>)) return;
    if constexpr (!std::is_same_v<Envelope, wire::Lost>) {
      if (!peers_.lost.empty()) tell_losses(peer);
    }
    if (!closed_) ++peers_.balance[peer];
    if (wire::IntroducesSender<Envelope>) peers_.meet(peer);
    wire::write(envelope, append(peer, wire::write(envelope, nullptr)), !closed_);
  }
  /// Makes sure that the peer will tell this rank when it leaves. One that is leaving itself is about to say so anyway.
  void greet(int peer) {
    if (peers_.meet(peer) && !peers_.leaving) post(peer, wire::Hello{});
  }
  /// Posts the losses that this rank knows, unless the peer has had them all.
  void tell_losses(int peer);
  void post_to_others(std::span<const int> ranks, const auto& envelope) {
    for (const int rank : ranks) {
      if (rank != context_.rank) post(rank, envelope);
    }
  }
  void flush() {
    if (!busy_peers_.empty()) send_waiting();
  }
  /// What is posted from now on is dropped, unless it outlasts the drain.
  void close() { closed_ = true; }
  [[nodiscard]] bool closed() const { return closed_; }
  /// Whether all has left, but for what a lost peer may never take, or once it is closed, one that has parted.
  [[nodiscard]] bool idle() const { return packets_ == 0 || packets_ == stranded(); }

 private:
  struct Packet final : Completion {
    Packet(Outbox& owner, int to, std::size_t room) : outbox(owner), peer(to), capacity(room) {}
    void completed(std::size_t /*bytes*/) override { outbox.retire(*this); }
    std::byte* bytes() { return reinterpret_cast<std::byte*>(this + 1); }

    Outbox& outbox;
    int peer;
    std::size_t capacity;
    std::size_t used = Transport::prefix_bytes;
    Hook hook;
  };
  using Packets = List<Packet, &Packet::hook>;

  struct Line {
    Packets waiting;
    int in_flight = 0;
    std::size_t packets = 0;     ///< Waiting or in flight.
    std::size_t facts_told = 0;  ///< How many losses and deaths there were when the peer was last told them.
  };

  [[nodiscard]] std::size_t stranded() const;
  /// Room for an envelope, at the end of what waits for the peer.
  std::byte* append(int peer, std::size_t bytes);
  void send_waiting();
  Packet& room_for(int peer, std::size_t bytes);
  void retire(Packet& packet);
  void free(Packet& packet);

  Context& context_;
  Transport& transport_;
  Peers& peers_;
  std::size_t packet_bytes_;
  std::vector<Line> lines_;      ///< By peer.
  std::vector<int> busy_peers_;  ///< Those with packets waiting.
  Packets sent_;
  std::size_t packets_ = 0;
  bool closed_ = false;
};

}  // namespace towline
