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

  /// Copies the message out of its packet. A collective's has an empty address.
  HeldMessage& hold(int peer, const wire::Body& body, const wire::Address& address) {
    void* memory = context_.memory.allocate(sizeof(HeldMessage) + body.payload.size());
    HeldMessage& held = *new (memory) HeldMessage{.body = body, .address = address, .peer = peer, .serial = ++serial_};
    auto* payload = reinterpret_cast<std::byte*>(&held + 1);
    std::ranges::copy(body.payload, payload);
    held.body.payload = {payload, body.payload.size()};
    ++count_;
    context_.counters.bytes_held += body.payload.size();
    if (!body.eager()) by_id_[{peer, body.id}] = &held;
    return held;
  }

  /// Frees it, and with it the sender's credit.
  void drop(HeldMessage& held) {
    const std::size_t payload_bytes = held.body.payload.size();
    if (held.repaid) {
      repaid_early_ -= held.body.credit;
    } else {
      repay(held.peer, held.body);
    }
    --count_;
    context_.counters.bytes_held -= payload_bytes;
    if (!held.body.eager()) by_id_.erase({held.peer, held.body.id});
    held.~HeldMessage();
    context_.memory.deallocate(&held, sizeof(HeldMessage) + payload_bytes);
  }

  /// For a message that never left its packet.
  void repay(int peer, const wire::Body& body) { credit_.repay(peer, body); }

  /// A failed channel may keep an eager message for ever, and the other channels need its credit. Only so much is
  /// repaid this way, since it is still held.
  void repay_early(HeldMessage& held) {
    if (held.repaid || repaid_early_ + held.body.credit > Credit::total(context_.config)) return;
    held.repaid = true;
    repaid_early_ += held.body.credit;
    repay(held.peer, held.body);
  }

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] HeldMessage* find(int peer, std::uint64_t id) const {
    const auto found = by_id_.find({peer, id});
    return found != by_id_.end() ? found->second : nullptr;
  }

 private:
  Context& context_;
  Credit& credit_;
  std::pmr::unordered_map<Key, HeldMessage*, KeyHash> by_id_;
  std::uint64_t serial_ = 0;
  std::size_t count_ = 0;
  std::size_t repaid_early_ = 0;
};

}  // namespace towline
