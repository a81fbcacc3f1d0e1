#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>

namespace towline {

/// Told when the transport has let go of a buffer.
class Completion {
 public:
  /// `bytes` is what a receive got.
  virtual void completed(std::size_t bytes) = 0;

 protected:
  ~Completion() = default;
};

/// Chunks that a GPU must read or write have slots of their own. Those are larger, and registered with the driver. A
/// GPU that stands still then holds up no host data.
enum class SlotKind : bool { host, gpu };

/// Room for one chunk, in memory that its sender can write.
struct Slot {
  int tag = -1;
  std::span<std::byte> bytes{};
};

/// Carries bytes between world ranks: MPI, shared memory, or the simulation in the tests. Completions come from `poll`
/// alone.
class Transport {
 public:
  using Deliver = std::function<void(int peer, std::span<const std::byte> packet)>;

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
  /// The peer is lost. From now on its chunks, in both directions, complete empty and without its help, as far as the
  /// medium lets go of them. Packets still travel, so that it can be told.
  virtual void disconnect(int peer) = 0;
  /// For a lost peer whose packets may never leave this rank. It gets an empty packet after those that have.
  virtual void expel(int /*peer*/) {}
  /// Whether the peer seems to be reached by TCP. It affects only speed.
  [[nodiscard]] virtual bool over_tcp(int peer) const = 0;
  /// Returns whether anything arrived or completed.
  virtual bool poll(const Deliver& deliver) = 0;

  // For peers that share memory with this rank. A chunk from one is received in a slot, on that slot's tag.

  [[nodiscard]] virtual bool shares_memory(int /*peer*/) const { return false; }
  /// Whether it is on this rank's node, and has no GPU. Unlike the above, all the ranks there see this alike.
  [[nodiscard]] virtual bool is_cpu_neighbour(int /*peer*/) const { return false; }
  [[nodiscard]] virtual bool has_slot_for(int /*peer*/, SlotKind /*kind*/) const { return false; }
  virtual Slot take_slot(int /*peer*/, SlotKind /*kind*/) { return {}; }
  /// The slot for GPUs that the peer has pulled a chunk into, or nothing. A chunk that lies there is sent with no copy.
  [[nodiscard]] virtual std::span<std::byte> gpu_slot_at(int /*peer*/, int /*tag*/) const { return {}; }
  virtual void give_back(int /*slot*/) {}
  /// Whether all that it will ever have to report rings the doorbell, so that it needs no timer.
  [[nodiscard]] virtual bool rings_doorbell() const { return false; }
  /// Whether `poll` has something of that kind to report now.
  [[nodiscard]] virtual bool has_news() const { return false; }
  /// For a thread with time to spare. If `poll` has no need of MPI, this lets it advance the program's own requests.
  virtual void drive_mpi() {}

  void reject_packet(int peer) {
    if (!error) error = "rank " + std::to_string(peer) + " sent a malformed packet";
  }

  using FirstError = std::optional<std::string>;
  /// Members record an error and return, so that they never leave the engine halfway through a step.
  FirstError& error = own_error_;

 protected:
  /// For a transport that is built on another, and fails with it.
  explicit Transport(FirstError& shared) : error(shared) {}

 private:
  FirstError own_error_;
};

}  // namespace towline
