#pragma once

#include <string>

#include <towline/error.hpp>

#include "progress/wire/archive.hpp"

// The envelopes that move a message. An `id` is the sender's name for a rendezvous message.
namespace towline {

/// An error on its way to a future or a peer.
struct Failure {
  Errc code{};
  std::string text{};

  void fields(auto& visit) {
    std::string_view cut = text;
    visit(code, cut);
    text = std::string(cut);
  }
};

/// How a message's bytes can be had. All but the first make it a rendezvous message.
enum class Offer : std::uint8_t {
  eager,    ///< They are in the envelope.
  not_yet,  ///< The send is gated, and a `Ready` follows.
  host,     ///< By pulling them from host memory.
  gpu,      ///< By pulling them from a GPU.
};
constexpr bool is_valid(Offer offer) { return offer <= Offer::gpu; }

namespace wire {

/// A message's bytes, or the offer of them.
struct Body {
  Offer offer = Offer::eager;
  bool revocable = false;    ///< The rendezvous send has a timeout.
  std::uint32_t credit = 0;  ///< What the sender of an eager message has paid for it.
  std::uint64_t bytes = 0;
  std::uint64_t id = 0;
  std::span<const std::byte> payload{};

  [[nodiscard]] bool eager() const { return offer == Offer::eager; }
  void fields(auto& visit) {
    visit(offer);
    if (eager()) {
      visit(credit, payload);
      bytes = payload.size();
      visit.require(credit >= bytes && credit - bytes <= max_text_bytes);
    } else {
      visit(revocable, bytes, id);
    }
  }
};

/// What a receive matches and checks.
struct Address {
  std::uint64_t channel = 0;
  std::int32_t source = 0;  ///< The sender's rank in the channel.
  std::int32_t tag = 0;
  std::uint32_t number = 0;  ///< The end of the send's serial number, by which a trace ties it to its receive.
  Type type = Type::opaque;
  void fields(auto& visit) { visit(channel, source, tag, number, type); }
};

/// A collective as one of its ranks has called it.
struct CollectiveCall {
  std::uint64_t channel = 0;
  std::uint64_t sequence = 0;
  std::int32_t source = 0;  ///< That rank, in the channel.
  Signature signature{};
  std::string_view text{};
  void fields(auto& visit) {
    visit(channel, sequence, source, signature, text);
    visit.require(is_collective(signature.kind) && signature.label_bytes <= text.size());
  }
};

// From the sender.

/// A `send`. It fixes the message's place in the order, even if the bytes come later.
struct Message {
  static constexpr bool introduces_sender = true;
  Address address{};
  Body body{};
  void fields(auto& visit) { visit(address, body); }
};

/// Comes before a rank's first message to the peer on that channel.
struct ChannelName {
  std::uint64_t channel = 0;
  std::string_view name{};
  void fields(auto& visit) { visit(channel, name); }
};

/// One step of a collective. It introduces nobody: a collective that is late asks its neighbours.
struct CollectiveMessage {
  CollectiveCall call{};
  Body body{};
  void fields(auto& visit) { visit(call, body); }
};

/// The send's gate has fired.
struct Ready {
  std::uint64_t id = 0;
  Offer offer = Offer::host;
  void fields(auto& visit) {
    visit(id, offer);
    visit.require(offer != Offer::eager);
  }
};

/// Answers a pull that has no tag.
struct Fill {
  std::uint64_t id = 0;
  std::span<const std::byte> payload{};
  void fields(auto& visit) { visit(id, payload); }
};

/// The message is no more. Its receive fails with `failure`, or if there is none, waits for another message.
struct Withdraw {
  std::uint64_t id = 0;
  std::optional<Failure> failure{};
  void fields(auto& visit) { visit(id, failure); }
};

// From the receiver.

/// Asks for a piece of the message: as a chunk on `tag`, or with no tag, for all of a small one in a `Fill`.
struct Pull {
  std::uint64_t id = 0;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::optional<std::int32_t> tag{};
  bool receipt_follows = false;
  void fields(auto& visit) { visit(id, offset, bytes, tag, receipt_follows); }
};

/// The send has succeeded: its message has reached a GPU, or a receive that turned it down.
struct Receipt {
  std::uint64_t id = 0;
  void fields(auto& visit) { visit(id); }
};

/// The message will never be received. The failure has no text if the receiver has left or closed the channel.
struct Refuse {
  std::uint64_t id = 0;
  Failure failure{};
  void fields(auto& visit) { visit(id, failure); }
};

/// Gives back the credit of eager messages that the receiver is done with.
struct Repayment {
  std::uint64_t bytes = 0;
  void fields(auto& visit) { visit(bytes); }
};

}  // namespace wire
}  // namespace towline
