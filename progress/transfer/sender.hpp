#pragma once

#include <map>
#include <unordered_map>

#include "progress/request/foundation.hpp"
#include "progress/transfer/credit.hpp"
#include "progress/transfer/staging.hpp"
#include "progress/transport/shm/slots.hpp"

namespace towline {

/// The sending end of every message. A small one is eager: it rides with its envelope. Any other is a rendezvous: its
/// envelope leaves at once, which fixes its place in the order, and its bytes go as the receiver asks for them.
///
/// A send is committed once its last piece has been asked for. Until then a receive may roll back, and another start
/// from the beginning.
///
/// Every pull on a tag is answered with exactly one chunk, an empty one if the send has failed. So no MPI request ever
/// needs cancelling, unless its peer is lost.
class Sender : Foundation {
 public:
  Sender(const Foundation& foundation, Transport& transport, const shm::Slots& slots, Credit& credit)
      : Foundation(foundation), transport_(transport), slots_(slots), credit_(credit) {}

  void start(Transfer& transfer);
  void gate_fired(Transfer& transfer);
  /// Sends no more of it. The transfer closes once the transport has let go of its chunks.
  void stop(Transfer& transfer);
  /// The same, and tells the receiver. Its receive fails with `failure`, or if there is none, waits for another
  /// message.
  void withdraw(Transfer& transfer, std::optional<Failure> failure);
  void handle(int peer, const wire::Pull& pull);
  void handle(int peer, const wire::Receipt& receipt);
  void handle(int peer, const wire::Refuse& refuse);
  /// Moves along the chunks that could not leave at once. Returns whether any moved.
  bool pump();
  [[nodiscard]] Transfer* find(std::uint64_t id) const {
    const auto found = by_id_.find(id);
    return found != by_id_.end() ? found->second.transfer : nullptr;
  }
  [[nodiscard]] bool idle() const { return chunks_ == 0; }

 private:
  struct Chunk final : Completion {
    void completed(std::size_t /*bytes*/) override { sender->retire(*this); }

    Sender* sender = nullptr;
    Transfer* transfer = nullptr;  ///< Null if the send was over before the pull came.
    int peer = 0;
    int tag = 0;
    Memory from;
    std::size_t bytes = 0;        ///< Zero once it is known to leave empty.
    bool wanted = true;           ///< Not if the receive that pulled it has rolled back.
    std::byte* staged = nullptr;  ///< Where its GPU puts it: in the receiver's slot, or in pinned memory.
    bool pinned = false;
    GatePtr copy;
    Hook hook;
    Hook sibling;
  };
  using Line = List<Chunk, &Chunk::hook>;
  struct Rendezvous {
    Transfer* transfer = nullptr;
    List<Chunk, &Chunk::sibling> chunks;
  };

  [[nodiscard]] Transfer* find_unstopped(std::uint64_t id) const;
  Chunk& make_chunk(int peer, Transfer* transfer);
  void answer_in_envelope(Transfer& transfer);
  void give_up_chunks(const Transfer& transfer);
  bool share_out_pinned();
  void stage(Chunk& chunk, std::byte* to);
  bool can_leave(Chunk& chunk);
  void send(Chunk& chunk);
  void retire(Chunk& chunk);
  void settle(Transfer& transfer);

  Transport& transport_;
  const shm::Slots& slots_;
  Credit& credit_;
  Staging staging_{Staging::Side::send, context_.config.chunk_bytes, context_.size};
  std::pmr::unordered_map<std::uint64_t, Rendezvous> by_id_{&context_.memory};
  std::uint64_t last_id_ = 0;
  /// Waiting for pinned memory, by peer. They get it in the order of their pulls, in which their receives are posted.
  std::pmr::map<int, Line> starved_{&context_.memory};
  int last_served_ = 0;
  Line delayed_;  ///< Waiting for their GPU's copy, or for the turn's envelopes.
  std::size_t chunks_ = 0;
};

}  // namespace towline
