#pragma once

#include <unordered_map>

#include "progress/base/hash.hpp"
#include "progress/request/transfer.hpp"
#include "progress/transfer/credit.hpp"

namespace towline {

/// Owns the messages that outlive their packets, and finds the rendezvous ones by their senders' ids.
class HeldMessages {
 public:
  HeldMessages(Context& context, Credit& credit) : context_(context), credit_(credit), by_id_(&context.memory) {}

  /// Copies the message out of its packet.
  HeldMessage& hold(int peer, const Envelope& envelope) {
    HeldMessage& held = *new (context_.memory.allocate(bytes_of(envelope))) HeldMessage{envelope, peer};
    held.serial = ++serial_;
    ++count_;
    auto* payload = reinterpret_cast<std::byte*>(&held + 1);
    std::copy_n(envelope.payload, envelope.payload_bytes(), payload);
    auto* text = reinterpret_cast<char*>(payload + envelope.payload_bytes());
    held.envelope.payload = payload;
    held.envelope.text = {text, envelope.text.copy(text, envelope.text.size())};
    context_.counters.bytes_held += envelope.payload_bytes();
    if (!held.eager()) by_id_[{peer, envelope.header.id}] = &held;
    return held;
  }

  /// Frees it, and with it the sender's credit.
  void drop(HeldMessage& held) {
    const std::size_t bytes = bytes_of(held.envelope);
    if (held.forgiven) {
      forgiven_ -= Credit::cost_of(held.envelope);
    } else {
      pass(held.peer, held.envelope);
    }
    --count_;
    context_.counters.bytes_held -= held.envelope.payload_bytes();
    if (!held.eager()) by_id_.erase({held.peer, held.envelope.header.id});
    held.~HeldMessage();
    context_.memory.deallocate(&held, bytes);
  }

  /// The same for a message that never left its packet.
  void pass(int peer, const Envelope& envelope) { credit_.repay(peer, envelope); }

  /// Repays an eager message that a failed channel may keep for ever, so that the other channels get its credit. That
  /// goes up to a bound.
  void forgive(HeldMessage& held) {
    const std::size_t cost = Credit::cost_of(held.envelope);
    if (held.forgiven || forgiven_ + cost > Credit::total(context_.config)) return;
    held.forgiven = true;
    forgiven_ += cost;
    pass(held.peer, held.envelope);
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] HeldMessage* find(int peer, std::uint64_t id) const {
    const auto found = by_id_.find({peer, id});
    return found != by_id_.end() ? found->second : nullptr;
  }

 private:
  static std::size_t bytes_of(const Envelope& envelope) {
    return sizeof(HeldMessage) + envelope.payload_bytes() + envelope.text.size();
  }

  Context& context_;
  Credit& credit_;
  std::pmr::unordered_map<Key, HeldMessage*, KeyHash> by_id_;
  std::uint64_t serial_ = 0;
  std::size_t count_ = 0;
  std::size_t forgiven_ = 0;
};

}  // namespace towline
