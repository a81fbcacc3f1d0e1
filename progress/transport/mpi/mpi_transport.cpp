#include "progress/transport/mpi/mpi_transport.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <utility>

#include "progress/transport/mpi/check.hpp"

namespace towline {
namespace {

/// MPI does not say how it reaches a peer. InfiniBand, RoCE, EFA and Omni-Path adapters are listed in the first folder,
/// and Slingshot's in the second.
bool has_rdma_adapter() {
  const auto lists_any = [](const char* folder) {
    std::error_code absent;
    return !std::filesystem::is_empty(folder, absent) && !absent;
  };
  return lists_any("/sys/class/infiniband") || lists_any("/sys/class/cxi");
}

}  // namespace

MpiTransport::MpiTransport(Context& context, MPI_Comm communicator, std::size_t packet_bytes)
    : fatal_error_(context.fatal_error),
      communicator_(communicator),
      packet_bytes_(packet_bytes),
      ring_(ring_size * packet_bytes),
      hosts_(context.hosts),
      host_(context.hosts[context.rank]),
      has_rdma_(context.config.link == LinkKind::automatic ? has_rdma_adapter()
                                                           : context.config.link == LinkKind::rdma),
      peers_(context.size),
      requests_(ring_size, MPI_REQUEST_NULL),
      waiters_(ring_size) {
  for (int index = 0; index < ring_size; ++index) post_ring(index);
}

bool MpiTransport::check(int code, const char* call) {
  if (code != MPI_SUCCESS) fatal_error_.set(mpi_error_text(call, code));
  return code == MPI_SUCCESS;
}

void MpiTransport::post_ring(int index) {
  check(MPI_Irecv(ring_buffer(index), static_cast<int>(packet_bytes_), MPI_BYTE, MPI_ANY_SOURCE, packet_tag,
                  communicator_, &requests_[index]),
        "MPI_Irecv");
}

void MpiTransport::send(const Waiter& waiter, const std::byte* bytes) {
  waiters_.push_back(waiter);
  check(MPI_Isend(bytes, static_cast<int>(waiter.bytes), MPI_BYTE, waiter.peer, waiter.tag, communicator_,
                  &requests_.emplace_back(MPI_REQUEST_NULL)),
        "MPI_Isend");
}

void MpiTransport::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  const Prefix prefix = peers_[peer].sent++;
  std::memcpy(packet.data(), &prefix, prefix_bytes);
  send({.completion = &completion, .peer = peer, .tag = packet_tag, .bytes = packet.size()}, packet.data());
}

void MpiTransport::send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) {
  if (peers_[peer].lost) return cut_short_.push_back(&completion);
  send({.completion = &completion, .use = Waiter::Use::chunk_out, .peer = peer, .tag = tag + 1, .bytes = chunk.size()},
       chunk.data());
}

void MpiTransport::receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) {
  const Waiter waiter{
      .completion = &completion, .use = Waiter::Use::chunk_in, .peer = peer, .tag = tag + 1, .bytes = chunk.size()};
  if (peers_[peer].lost) return discard(waiter);
  waiters_.push_back(waiter);
  check(MPI_Irecv(chunk.data(), static_cast<int>(chunk.size()), MPI_BYTE, peer, waiter.tag, communicator_,
                  &requests_.emplace_back(MPI_REQUEST_NULL)),
        "MPI_Irecv");
}

void MpiTransport::disconnect(int peer) {
  peers_[peer].lost = true;
  for (std::size_t index = ring_size; index < requests_.size(); ++index) {
    Waiter& waiter = waiters_[index];
    if (waiter.peer != peer) continue;
    if (waiter.use == Waiter::Use::chunk_in && cancel(requests_[index])) {
      discard(std::exchange(waiter, {}));
    } else if (waiter.use == Waiter::Use::chunk_out && waiter.bytes == 0) {
      check(MPI_Request_free(&requests_[index]), "MPI_Request_free");
      cut_short_.push_back(std::exchange(waiter, {}).completion);
    }
  }
  drop_ended_waiters();
}

bool MpiTransport::cancel(MPI_Request& receive) {
  int ended = 0;
  int cancelled = 0;
  MPI_Status status;
  // One that has ended with its data stays among the requests, for `poll` to find.
  return check(MPI_Cancel(&receive), "MPI_Cancel") &&
         check(MPI_Request_get_status(receive, &ended, &status), "MPI_Request_get_status") && ended != 0 &&
         check(MPI_Test_cancelled(&status, &cancelled), "MPI_Test_cancelled") && cancelled != 0 &&
         check(MPI_Wait(&receive, MPI_STATUS_IGNORE), "MPI_Wait");
}

void MpiTransport::discard(const Waiter& receive) {
  Sink& sink = sinks_.emplace_back();
  sink.bytes.resize(receive.bytes);
  check(MPI_Irecv(sink.bytes.data(), static_cast<int>(receive.bytes), MPI_BYTE, receive.peer, receive.tag,
                  communicator_, &sink.request),
        "MPI_Irecv");
  cut_short_.push_back(receive.completion);
}

int MpiTransport::test() {
  if (indices_.size() < requests_.size()) {
    indices_.resize(requests_.size());
    statuses_.resize(requests_.size());
  }
  int count = 0;
  int code =
      MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, indices_.data(), statuses_.data());
  for (int i = 0; code == MPI_ERR_IN_STATUS && i < count; ++i) {
    if (statuses_[i].MPI_ERROR != MPI_SUCCESS) code = statuses_[i].MPI_ERROR;
  }
  return check(code, "MPI_Testsome") && count != MPI_UNDEFINED ? count : 0;
}

bool MpiTransport::poll(const Listener& listener) {
  if (fatal_error_ || requests_.empty()) return false;
  if (!cut_short_.empty()) {
    for (Completion* completion : std::exchange(cut_short_, {})) completion->completed(0);
    return true;
  }
  // MPI_Testsome drives progress only when it finds nothing, and does not look again afterwards.
  int count = test();
  if (count == 0) count = test();
  if (count == 0) return false;

  for (int i = 0; i < count; ++i) {
    const int index = indices_[i];
    const Waiter waiter = std::exchange(waiters_[index], {});
    int bytes = 0;
    if ((index < ring_size || waiter.use == Waiter::Use::chunk_in) &&
        !check(MPI_Get_count(&statuses_[i], MPI_BYTE, &bytes), "MPI_Get_count")) {
      return true;
    }
    if (index < ring_size) {
      landed_.push_back({index, statuses_[i].MPI_SOURCE, bytes});
    } else {
      waiter.completion->completed(bytes);
    }
  }

  drop_ended_waiters();
  for (const Landed& packet : landed_) {
    deliver_in_order(packet.peer, std::span(ring_buffer(packet.index), packet.bytes), listener);
    post_ring(packet.index);
  }
  landed_.clear();
  return true;
}

void MpiTransport::drop_ended_waiters() {
  std::size_t kept = ring_size;
  for (std::size_t i = ring_size; i < requests_.size(); ++i) {
    if (waiters_[i].completion == nullptr) continue;
    requests_[kept] = requests_[i];
    waiters_[kept++] = waiters_[i];
  }
  requests_.resize(kept);
  waiters_.resize(kept);
}

void MpiTransport::deliver_in_order(int peer, std::span<const std::byte> packet, const Listener& listener) {
  if (packet.size() <= prefix_bytes) fatal_error_.set_malformed_packet(peer);
  if (fatal_error_) return;
  Prefix number{};
  std::memcpy(&number, packet.data(), prefix_bytes);
  packet = packet.subspan(prefix_bytes);
  Prefix& delivered = peers_[peer].delivered;
  if (number != delivered) {
    early_[{peer, number}].assign(packet.begin(), packet.end());
    return;
  }
  ++delivered;
  listener.on_packet(peer, packet);
  while (!early_.empty() && !fatal_error_) {
    const auto next = early_.extract({peer, delivered});
    if (next.empty()) break;
    ++delivered;
    listener.on_packet(peer, next.mapped());
  }
}

bool MpiTransport::close() {
  const bool any_lost = std::ranges::any_of(peers_, &Peer::lost);
  bool all_free = requests_.size() == ring_size;
  const auto take_back = [&](MPI_Request& receive) {
    if (receive == MPI_REQUEST_NULL || cancel(receive)) return;
    // It has begun, and a lost sender may never finish it.
    if (any_lost) {
      all_free = false;
    } else {
      check(MPI_Wait(&receive, MPI_STATUS_IGNORE), "MPI_Wait");
    }
  };
  for (int index = 0; index < ring_size; ++index) take_back(requests_[index]);
  for (Sink& sink : sinks_) take_back(sink.request);
  requests_.clear();
  return all_free;
}

void MpiTransport::abort() {
  check(MPI_Abort(communicator_, EXIT_FAILURE), "MPI_Abort");
  std::abort();
}

}  // namespace towline
