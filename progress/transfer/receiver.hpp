#pragma once

#include "progress/transfer/chunks.hpp"

namespace towline {

/// The receiving end of every matched message, and of local copies. The transfer is open when it comes here, and is
/// closed once its bytes are in place: at once if they are at hand, and otherwise by pulling them: a small message
/// whole, which is called a fetch, and any other by way of `Chunks`.
///
/// A receive is committed once it has asked for its last piece, or begins to store an eager message.
class Receiver : Foundation {
 public:
  Receiver(const Foundation& foundation, HeldMessages& held_messages, Chunks& chunks)
      : Foundation(foundation), held_messages_(held_messages), chunks_(chunks) {
    for (int peer = 0; peer < context_.size; ++peer) fetches_.emplace_back(&context_.memory);
  }

  /// Gives the transfer a message that is still in its packet. If the receive fails, the address finds it another.
  void start(Transfer& transfer, int peer, const wire::Body& body, const wire::Address& address);
  /// Gives the transfer a message that was held.
  void start(Transfer& transfer, HeldMessage& held);
  /// Goes on with a local copy, or with a message if both ends are now ready.
  void resume(Transfer& transfer);
  /// Tells the sender of `failure`, if one is given.
  void stop(Transfer& transfer, const Failure* failure);
  void handle(int peer, const wire::Ready& ready);
  void handle(int peer, const wire::Fill& fill);

  /// Takes the message from a transfer that is about to stop.
  static HeldMessage& detach(Transfer& transfer) {
    transfer.held->taker = nullptr;
    return *std::exchange(transfer.held, nullptr);
  }

 private:
  /// A sender copies what is fetched, so no more than a chunk's worth is asked of a peer at a time.
  struct Fetches {
    explicit Fetches(std::pmr::memory_resource* memory) : waiting(memory) {}

    FairQueue waiting;
    std::size_t asked = 0;
  };

  void fetch(Transfer& transfer);
  void end_fetch(Transfer& transfer);
  void store(Transfer& transfer, const std::byte* payload);

  HeldMessages& held_messages_;
  Chunks& chunks_;
  std::deque<Fetches> fetches_;  ///< By peer.
};

}  // namespace towline
