#pragma once

#include <mpi.h>

#include <cstdint>
#include <list>
#include <map>
#include <vector>

#include "progress/base/context.hpp"
#include "progress/transport/mpi/program_requests.hpp"
#include "progress/transport/remote_transport.hpp"

namespace towline {

/// Packets arrive in a ring of posted receives of the largest packet's size, and chunks in receives of their own. No
/// receive can be too short, which matters: Open MPI writes the whole of a truncated message.
class MpiTransport final : public RemoteTransport {
 public:
  /// `communicator` is borrowed, carries nothing else, and returns its errors.
  MpiTransport(Context& context, MPI_Comm communicator, std::size_t packet_bytes);

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override;
  void send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) override;
  void receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) override;
  /// MPI cannot cancel a send, nor a receive that has begun. Those keep their buffers until the peer goes on.
  void disconnect(int peer) override;
  [[nodiscard]] bool over_tcp(int peer) const override { return !has_rdma_ && hosts_[peer] != host_; }
  bool poll(const Listener& listener) override;

  MpiRequests* mpi_requests() override { return &program_requests_; }
  /// Takes the ring back from MPI. Nothing else may be in flight, but with a lost peer.
  [[nodiscard]] bool close() override;
  [[noreturn]] void abort() override;

 private:
  static constexpr int ring_size = 16;
  static constexpr int packet_tag = 0;  ///< Chunks' tags follow it.

  struct Landed {
    int index;
    int peer;
    int bytes;
  };
  struct Waiter {
    enum class Use : std::uint8_t { packet, chunk_out, chunk_in };

    Completion* completion = nullptr;
    Use use = Use::packet;
    int peer = 0;
    int tag = 0;
    std::size_t bytes = 0;
  };
  /// Takes a chunk that a lost peer may still send, so that its own send can end if it wakes.
  struct Sink {
    std::vector<std::byte> bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };
  /// A packet's number. MPI matches packets in order, but may complete them in any.
  using Prefix = std::uint64_t;
  static_assert(sizeof(Prefix) == prefix_bytes);
  struct Peer {
    Prefix sent = 0;
    Prefix delivered = 0;
    bool lost = false;
  };

  bool check(int code, const char* call);
  void send(const Waiter& waiter, const std::byte* bytes);
  /// Returns whether the receive had not begun, and so is no more.
  bool cancel(MPI_Request& receive);
  void discard(const Waiter& receive);
  void drop_ended_waiters();
  std::byte* ring_buffer(int index) { return &ring_[index * packet_bytes_]; }
  void post_ring(int index);
  int test();
  void deliver_in_order(int peer, std::span<const std::byte> packet, const Listener& listener);

  FatalError& fatal_error_;
  ProgramRequests program_requests_{fatal_error_};
  MPI_Comm communicator_;
  std::size_t packet_bytes_;
  std::vector<std::byte> ring_;
  std::span<const int> hosts_;
  int host_;
  bool has_rdma_;
  std::vector<Peer> peers_;
  std::vector<Landed> landed_;
  /// Copies of those that came before their turn, by peer and number. In the ring, they would let a peer that stops in
  /// mid-packet keep all the others out.
  std::map<std::pair<int, Prefix>, std::vector<std::byte>> early_;
  std::vector<MPI_Request> requests_;   ///< The ring's, then whatever is moving.
  std::vector<Waiter> waiters_;         ///< Parallel to `requests_`.
  std::vector<Completion*> cut_short_;  ///< Chunks of lost peers, for the next `poll`.
  std::list<Sink> sinks_;
  std::vector<int> indices_;
  std::vector<MPI_Status> statuses_;
};

}  // namespace towline
