#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace towline {

/// Told when the transport has let go of a buffer.
class Completion {
 public:
  /// `bytes` is what a receive got.
  virtual void completed(std::size_t bytes) = 0;

 protected:
  ~Completion() = default;
};

/// What the kernel has shown of a peer that can no longer be reached.
enum class Breakage : std::uint8_t {
  died,
  ended,        ///< Its endpoint is gone. But it may first have given this rank up, behind a broken link, and gone on.
  unreachable,  ///< Its host has not answered for `Config::lost_after`.
  cut,          ///< It lives, but a connection has broken, and may have lost bytes.
};

/// Carries bytes between world ranks: MPI, TCP, shared memory, or the simulation in the tests. Completions come from
/// `poll` alone.
class Transport {
 public:
  /// Where `poll` hands what has arrived.
  struct Listener {
    std::function<void(int peer, std::span<const std::byte> packet)> on_packet{};
    std::function<void(int peer)> on_expulsion{};
    /// It comes after all the packets from that peer that have reached this host.
    std::function<void(int peer, Breakage breakage)> on_breakage{};
  };

  /// The start of each packet is left for the transport to write, and is not delivered.
  static constexpr std::size_t prefix_bytes = 8;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Packets to one peer are delivered in order.
  virtual void send_packet(int peer, std::span<std::byte> packet, Completion& completion) = 0;
  /// Into the receive that `peer` posts on `tag`, which is at least as large.
  virtual void send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) = 0;
  virtual void receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) = 0;
  /// The peer is lost, or has left for good. From now on its chunks, in both directions, complete empty and without its
  /// help, as far as the medium lets go of them. Packets still travel, so that it can be told.
  virtual void disconnect(int peer) = 0;
  /// Tells a lost peer so, after the packets that have left, in case the one that says it never can.
  virtual void expel(int /*peer*/) {}
  /// Makes sure that a `Breakage` would be seen, though nothing is sent to the peer.
  virtual void watch(int /*peer*/) {}
  /// Whether the peer seems to be reached by TCP. It affects only speed.
  [[nodiscard]] virtual bool over_tcp(int peer) const = 0;
  /// Returns whether anything arrived or completed.
  virtual bool poll(const Listener& listener) = 0;
};

}  // namespace towline
