#pragma once

#include <deque>
#include <map>
#include <memory>

#include "progress/base/context.hpp"
#include "progress/transport/remote_transport.hpp"
#include "progress/transport/tcp/acceptor.hpp"
#include "progress/transport/tcp/connection.hpp"
#include "progress/transport/tcp/loopback.hpp"

namespace towline::tcp {

/// All that start-up has ready for the transport, so that making it cannot fail for want of descriptors.
struct Wiring {
  std::vector<Address> addresses;  ///< By rank.
  std::uint64_t world = 0;         ///< As in `Hello`.
  std::unique_ptr<Acceptor> acceptor;
  std::vector<Acceptor::Arrival> arrivals{};  ///< From the ranks that were quicker to start.
  /// A Unix socket to each rank that shares memory with this one. It carries nothing, and ends with that process.
  std::map<int, PrivateDescriptor> neighbours{};
  Epoll sockets{};
  /// Has those and the doorbell. A caller that polls the sockets then cannot take a ring from the sleeping thread.
  Epoll wakers{};
  int event = doorbell_event();
};

/// Connects to a peer when there is first something to send, with one connection for each `Purpose`. If both ends do
/// so at once, the lower rank's counts. Frames wait for the listener's welcome, so an attempt can be repeated.
///
/// A connection that breaks proves no death, so the peer's port is probed. Even a refusal does not, as the peer may
/// have lost this rank, gone on without it and finished. So a rank that gives a peer up resets their `watch`
/// connection, and a death is proved by a refusal together with that connection's orderly end.
class TcpTransport final : public RemoteTransport {
 public:
  TcpTransport(Context& context, Wiring wiring, std::size_t packet_bytes);

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override;
  void send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) override;
  void receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) override;
  void disconnect(int peer) override;
  void expel(int rank) override;
  void watch(int peer) override;
  [[nodiscard]] bool over_tcp(int /*peer*/) const override { return true; }
  bool poll(const Listener& listener) override;

  [[nodiscard]] std::optional<Time> quiet_for() const override;
  void mark_doorbell() override;
  void sleep(Time span) override { wiring_.wakers.wait(span); }

  /// Waits a while for the last packets to reach their hosts, since closing a socket may discard them.
  [[nodiscard]] bool close() override;
  [[noreturn]] void abort() override;

 private:
  struct Landing {
    std::span<std::byte> place;
    Completion* completion = nullptr;
  };
  struct Peer {
    Peer(Epoll& epoll, int rank, std::size_t packet_bytes);
    Connection& operator[](Purpose purpose) { return connections.at(static_cast<std::size_t>(purpose)); }

    std::array<Connection, 5> connections;
    std::map<int, Landing> landings;  ///< By tag.
    bool is_neighbour = false;
    bool disconnected = false;
    bool expelled = false;
    bool watch_ended_in_order = false;
  };
  /// A connection that the peer's host has yet to take.
  struct Attempt {
    Time deadline{};
    Time retry_at = never;
    Time rest = std::chrono::milliseconds(1);
  };

  Peer& peer_of(int rank);
  Connection& want(int peer, Purpose purpose);
  void dial(Connection& connection);
  void note_attempt(Connection& connection, int error);
  void retry_attempts();
  void accept();
  void admit(Acceptor::Arrival arrival, const Listener& listener);
  void serve(Connection& connection, std::uint32_t events, const Listener& listener);
  /// Returns whether anything came.
  bool receive(Connection& connection, const Listener& listener);
  /// Returns false if the frame has no place there.
  bool take(Connection& connection, const FrameReader::Frame& frame, const Listener& listener);
  void note_end(Connection& connection, int error);
  void note_refusal(Connection& connection);
  [[nodiscard]] bool is_on_this_host(int peer) const;
  void report(int rank, Breakage breakage, const Listener& listener);
  void let_go_of_chunks(Peer& peer);
  void close_all(Peer& peer);
  void complain(int error);
  /// Returns whether the connection has more to deliver.
  bool drain(Connection& connection);

  Context& context_;
  Wiring wiring_;
  const std::size_t packet_bytes_;
  std::vector<std::unique_ptr<Peer>> peers_;  ///< By rank, made when needed.
  Loopback loopback_;
  std::map<Connection*, Attempt> attempts_;
  std::deque<std::pair<int, Breakage>> breakages_;  ///< For the next `poll`, like the next two.
  std::vector<int> newly_disconnected_;
  std::vector<Completion*> done_;
  Time accept_again_at_ = never;  ///< While it has no descriptor for a new connection.
  bool complained_ = false;
  bool closed_ = false;
};

}  // namespace towline::tcp
