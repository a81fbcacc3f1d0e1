#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <towline/error.hpp>

#include "progress/wire/signature.hpp"

namespace towline {

/// Start-up compares it across ranks. Raise it with any change to an envelope, a schedule, a segment or a channel's id.
inline constexpr std::uint64_t protocol_version = 7;

/// What an envelope says, and the fields of the header that it uses.
enum class Verb : std::uint8_t {
  // From a sender. `place` is the tag, or a collective's sequence number; `id` is the sender's name for the transfer.
  eager,       ///< A whole message: channel, place, source, type, bytes, payload.
  rendezvous,  ///< A message to ask for: channel, place, source, type, bytes, id, and an Offer in detail.
  ready,       ///< The gate of message `id` has fired: an Offer in detail.
  fill,        ///< Answers a fetch: id, bytes, payload.
  withdraw,    ///< Message `id` is no more: an Errc in detail, and text if its receive is to fail with it.
  recall,      ///< May I give up message `id`? Detail 1 insists, though its receive must fail. `bytes` names the send.
  // From a receiver.
  fetch,    ///< Send message `id` in an envelope.
  pull,     ///< Send `bytes` of message `id`, from offset `place`, on the tag in `source`. Detail 1 promises a receipt.
  receipt,  ///< Message `id` has reached a GPU, or a receive that turned it down. The send succeeds.
  refuse,  ///< Message `id` will never be received: an Errc in detail, and text unless the receiver has left or closed.
  credit,  ///< You may send `bytes` more.
  recalled,  ///< Answers the recall of send `bytes`. With detail 0 it is too late, and the message goes on.
  // About a late operation. `id` and `bytes` are the asker's names for the inquiry and the question.
  question,  ///< A collective's channel, place and signature; or in `place` the id of a send, or 0 for a receive.
  ///< With detail 1 every rank of the collective is asked, for a report or a timeout. For a receive it
  ///< means that `place` is the id of the send that it has matched.
  answer,  ///< A Standing in detail, text.
  // For the status. `id` is the asker's name for the round.
  survey,    ///< How are you?
  snapshot,  ///< A part of the answer in text, with `place` bytes to come.

  // Before a rank gives up a channel's collectives. `id` is its name for the round.
  hold,     ///< Let no more of them succeed.
  held,     ///< `place` of them have succeeded here.
  release,  ///< The first `place` must succeed. With detail 0 the rest may too; otherwise they are about to fail.
  // About a failed channel: channel, the first failed sequence number in place, an Errc in detail, text.
  propose,  ///< To the channel's first rank, which picks one report for all.
  decline,  ///< I have closed the channel: propose it to the next rank.
  verdict,  ///< Its pick. `id` is 1 if the proposer must pass it on.
  fail,     ///< To every member.
  close,    ///< I am done with the channel, having submitted `place` collectives.
  // About shutting down.
  hello,      ///< Tell me when you leave, as you would after a message or a question.
  leave,      ///< I submit nothing more.
  farewell,   ///< Answers a leave, from a rank that stays: I start no more messages to you.
  ask_count,  ///< How many collectives did you submit on this channel?
  count,      ///< That many: channel, place.
  // About who is alive.
  ping,  ///< Are you there? `id` names the question, and comes back with the answer.
  pong,  ///< Yes, as any other envelope would show too.
  lost,  ///< World rank `place` is lost, for the reason in the text.
  // About the end of shutdown, between a rank and its parent in the world's tree. `id` counts the lost ranks.
  done,     ///< Up: nothing is pending in my subtree.
  drain,    ///< Down: all are done. Send nothing more but these words, and give your balance.
  balance,  ///< Up: my subtree has sent `place` envelopes more than it has heard, modulo 2^64.
  bye,      ///< Down: nothing is in flight.
};

/// How a rendezvous message can be had.
enum class Offer : std::uint8_t {
  not_yet,
  chunks,
  envelope_or_chunks,
  chunks_of_gpu,
};

/// Ranks are assumed to share a byte order, as the payloads need them to.
struct Header {
  Verb verb = Verb::credit;
  std::uint8_t detail : 4 = 0;
  std::uint8_t type : 4 = 0;          ///< The `Type` of a message's elements.
  bool revocable : 1 = false;         ///< A rendezvous message that may time out.
  bool collective : 1 = false;        ///< A signature follows.
  bool uncounted : 1 = false;         ///< It was sent during the final count of envelopes, and is left out of that.
  std::uint16_t text_bytes : 13 = 0;  ///< Filled in by `write`.
  std::int32_t source = 0;            ///< The sender's rank in the channel.
  std::uint64_t channel = 0;
  std::uint64_t place = 0;
  std::uint64_t id = 0;
  std::uint64_t bytes = 0;
};

/// On the wire: the header, the signature if there is one, the text and the payload, each padded to 8 bytes. The text
/// and the payload are borrowed.
struct Envelope {
  Header header{};
  Signature signature{};
  std::string_view text{};
  const std::byte* payload = nullptr;

  [[nodiscard]] bool has_payload() const { return header.verb == Verb::eager || header.verb == Verb::fill; }
  [[nodiscard]] std::size_t payload_bytes() const { return has_payload() ? header.bytes : 0; }
};

/// An error on its way to a future or a peer.
struct Failure {
  Errc code;
  std::string text;
};

/// The limit of `Config::eager_bytes`.
inline constexpr std::size_t max_eager_bytes = 16 << 20;
/// Longer texts are cut.
inline constexpr std::size_t max_text_bytes = 6000;
/// The most that an envelope adds to its payload.
inline constexpr std::size_t max_overhead_bytes = sizeof(Header) + sizeof(Signature) + max_text_bytes + 8;

std::size_t wire_bytes(const Envelope& envelope);
void write(const Envelope& envelope, std::byte* to);
/// Takes the first envelope off `packet`. Returns false if it is malformed.
bool parse(std::span<const std::byte>& packet, Envelope& envelope);

/// The envelope of `header`, carrying `failure`.
Envelope carrying(Header header, const Failure& failure);
Failure failure_in(const Envelope& envelope);

}  // namespace towline
