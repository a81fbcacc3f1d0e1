#pragma once

#include <boost/mp11/algorithm.hpp>

#include "progress/wire/control_envelopes.hpp"

namespace towline {

/// Start-up compares it across ranks. Raise it with any change to an envelope, a schedule, a segment or a channel's id.
inline constexpr std::uint64_t protocol_version = 10;
/// The limit of `Config::eager_bytes`.
inline constexpr std::size_t max_eager_bytes = 16 << 20;

namespace wire {

/// Every type of envelope. `Engine::dispatch` compiles only if exactly one part has a `handle` for each.
using Envelopes =
    boost::mp11::mp_list<Message, ChannelName, CollectiveMessage, Ready, Fill, Withdraw, Pull, Receipt, Refuse,
                         Repayment, QuestionAboutCollective, QuestionAboutReceive, QuestionAboutSend, Answer,
                         SnapshotQuestion, SnapshotPart, Recall, RecallAnswer, Prepare, Vote, Decision, BarrierQuestion,
                         BarrierAnswer, ChannelFailed, Propose, Verdict, Decline, Ping, Pong, Lost, Close, Hello, Leave,
                         Farewell, CountQuestion, Count, LastVerdict, Depart, Release, Done, Drain, Balance, Bye>;

/// After such an envelope, each of its two ends will tell the other when it leaves.
template <class Envelope>
concept IntroducesSender = Envelope::introduces_sender;
/// Such an envelope is still sent in the last step of shutdown, when all others are dropped.
template <class Envelope>
concept OutlastsDrain = Envelope::outlasts_drain;

/// The most that an envelope adds to its payload.
inline constexpr std::size_t max_overhead_bytes = max_text_bytes + 128;

/// Writes the envelope's place in the list, `counted`, and its fields, padded to 8 bytes. Returns that size, and with
/// no destination does nothing else. One that is sent during shutdown's count of envelopes is not `counted`.
template <class Envelope>
[[gnu::always_inline, gnu::flatten]] inline std::size_t write(Envelope envelope, std::byte* destination,
                                                              bool counted = true) {
  static_assert(boost::mp11::mp_contains<Envelopes, Envelope>(), "add the type to wire::Envelopes");
  std::uint8_t type = boost::mp11::mp_find<Envelopes, Envelope>();
  Writer writer(destination);
  writer(type, counted, envelope);
  writer.align();
  return writer.size();
}

/// Takes an envelope of this type off `packet`. Returns false if it is malformed.
template <class Envelope>
[[gnu::flatten]] bool read_as(std::span<const std::byte>& packet, Envelope& envelope, bool& counted) {
  std::uint8_t type = 0;
  Reader reader(packet);
  reader(type, counted, envelope);
  reader.align();
  packet = reader.rest();
  return reader.intact();
}

/// Takes the first envelope off `packet`, and calls `take(envelope, counted)`. Its text and payload stay in the packet.
/// Returns false, and calls nothing, if it is malformed.
template <class Take>
bool read(std::span<const std::byte>& packet, Take&& take) {
  constexpr std::size_t types = boost::mp11::mp_size<Envelopes>();
  if (packet.empty() || static_cast<std::size_t>(packet[0]) >= types) return false;
  return boost::mp11::mp_with_index<types>(static_cast<std::size_t>(packet[0]), [&](auto index) {
    boost::mp11::mp_at<Envelopes, decltype(index)> envelope;
    bool counted = false;
    if (!read_as(packet, envelope, counted)) return false;
    take(envelope, counted);
    return true;
  });
}

}  // namespace wire
}  // namespace towline
