#pragma once

#include "progress/wire/transfer_envelopes.hpp"

// The envelopes about late operations, failures, lost ranks and shutdown.
namespace towline {

/// Where a rank stands with an operation that is late.
enum class Standing : std::uint8_t {
  running,  ///< It has done its part so far.
  absent,
  different,
  gated,
  follows_promise,
  follows_operation,
  behind,
  failing,
  leaving,
  unwinding,  ///< It is leaving because of an exception.
  silent,
  unasked,  ///< Its answer is behind a backlog, or has had no time to come.
};
constexpr bool is_valid(Standing standing) { return standing <= Standing::unasked; }

namespace wire {

/// Goes out with a question and comes back with its answer. See membership/queries.hpp.
struct QueryId {
  std::uint64_t subject = 0;
  std::uint64_t round = 0;
  void fields(auto& visit) { visit(subject, round); }
};

// Reports, in reporting/inquiries.cpp. Each question asks where the other end stands, and gets an `Answer`.

struct QuestionAboutCollective {
  static constexpr bool introduces_sender = true;
  QueryId query{};
  CollectiveCall call{};
  bool asks_all_ranks = false;
  void fields(auto& visit) { visit(query, call, asks_all_ranks); }
};

/// From a late send, about the receive of its message `id`.
struct QuestionAboutReceive {
  static constexpr bool introduces_sender = true;
  QueryId query{};
  std::uint64_t id = 0;
  void fields(auto& visit) { visit(query, id); }
};

/// From a late receive, about the send of the message `id` that it has matched, if any.
struct QuestionAboutSend {
  static constexpr bool introduces_sender = true;
  QueryId query{};
  std::optional<std::uint64_t> id{};
  void fields(auto& visit) { visit(query, id); }
};

struct Answer {
  QueryId query{};
  Standing standing = Standing::running;
  std::string_view note{};  ///< What the rank is doing instead.
  void fields(auto& visit) { visit(query, standing, note); }
};

// The status, in reporting/survey.cpp.

struct SnapshotQuestion {
  QueryId query{};
  void fields(auto& visit) { visit(query); }
};

struct SnapshotPart {
  QueryId query{};
  std::string_view bytes{};
  bool last = true;
  void fields(auto& visit) { visit(query, bytes, last); }
};

// Giving up a send, in outcomes/recalls.hpp.

/// May the sender give up message `id`? If it `insists`, even a receive that must then fail agrees.
struct Recall {
  QueryId query{};
  std::uint64_t id = 0;
  bool insists = false;
  void fields(auto& visit) { visit(query, id, insists); }
};

struct RecallAnswer {
  QueryId query{};
  bool granted = false;
  void fields(auto& visit) { visit(query, granted); }
};

// Giving up a collective, in outcomes/agreement.cpp. The query's subject is the channel.

/// Let no more of the channel's collectives succeed until the `Decision`.
struct Prepare {
  QueryId query{};
  void fields(auto& visit) { visit(query); }
};

struct Vote {
  QueryId query{};
  std::uint64_t succeeded = 0;
  void fields(auto& visit) { visit(query, succeeded); }
};

/// The first `finished` collectives must succeed. The rest may too, unless the channel is about to fail.
struct Decision {
  std::uint64_t channel = 0;
  std::uint64_t finished = 0;
  bool fails = false;
  void fields(auto& visit) { visit(channel, finished, fails); }
};

// A barrier whose channel has lost a rank, in outcomes/barrier_recovery.cpp. The query's subject is the channel.

/// Has anybody finished it? A rank that is in doubt itself says so at once, unless the asker `wants_decision`.
struct BarrierQuestion {
  QueryId query{};
  std::uint64_t sequence = 0;
  bool wants_decision = false;
  void fields(auto& visit) { visit(query, sequence, wants_decision); }
};

struct BarrierAnswer {
  QueryId query{};
  std::uint64_t finished = 0;  ///< The most collectives that the sender knows any rank to have finished.
  void fields(auto& visit) { visit(query, finished); }
};

// The one report of a failed channel, in outcomes/failures.cpp.

/// Tells every member that the channel's collectives have failed from `sequence` on.
struct ChannelFailed {
  std::uint64_t channel = 0;
  std::uint64_t sequence = 0;
  Failure failure{};
  void fields(auto& visit) { visit(channel, sequence, failure); }
};

/// To the channel's first rank, which picks one report for all.
struct Propose {
  QueryId query{};
  ChannelFailed notice{};
  void fields(auto& visit) { visit(query, notice); }
};

struct Verdict {
  QueryId query{};
  ChannelFailed notice{};
  bool must_pass_on = false;
  void fields(auto& visit) { visit(query, notice, must_pass_on); }
};

/// The rank has closed the channel, so the proposal must go to the next one.
struct Decline {
  QueryId query{};
  void fields(auto& visit) { visit(query); }
};

// Who is alive, in membership/liveness.cpp.

struct Ping {
  static constexpr bool outlasts_drain = true;
  QueryId query{};
  void fields(auto& visit) { visit(query); }
};

struct Pong {
  static constexpr bool outlasts_drain = true;
  QueryId query{};
  void fields(auto& visit) { visit(query); }
};

struct Lost {
  static constexpr bool outlasts_drain = true;
  std::int32_t world_rank = 0;
  std::string_view evidence{};
  bool died = false;
  void fields(auto& visit) { visit(world_rank, evidence, died); }
};

// Closing a channel and leaving, in shutdown/closing.hpp and shutdown/shutdown.cpp.

/// The rank is done with the channel, having `submitted` that many collectives.
struct Close {
  std::uint64_t channel = 0;
  std::uint64_t submitted = 0;
  std::uint64_t succeeded = 0;
  void fields(auto& visit) { visit(channel, submitted, succeeded); }
};

/// Only introduces its sender.
struct Hello {
  static constexpr bool introduces_sender = true;
};

/// The rank submits nothing more.
struct Leave {
  static constexpr bool introduces_sender = true;
  bool unwinding = false;
  void fields(auto& visit) { visit(unwinding); }
};

/// Answers a `Leave`, from a rank that stays: it starts no more messages to the leaver.
struct Farewell {};

/// Has a rank that has left say how many collectives it submitted on the channel.
struct CountQuestion {
  std::uint64_t channel = 0;
  void fields(auto& visit) { visit(channel); }
};

struct Count {
  std::uint64_t channel = 0;
  std::uint64_t submitted = 0;
  std::uint64_t succeeded = 0;
  void fields(auto& visit) { visit(channel, submitted, succeeded); }
};

// Leaving a joined world for good, in shutdown/departure.cpp.

/// The report that the sender has picked for the channel. Whoever picks one after it must pick the same.
struct LastVerdict {
  std::uint64_t channel = 0;
  Failure failure{};
  void fields(auto& visit) { visit(channel, failure); }
};

/// Nothing is pending on the sender, which has given its `Count` for every channel that it has used.
struct Depart {};

/// Answers a `Depart`: the sender has all that it needs of that rank, and sends it nothing more.
struct Release {};

// The end of shutdown in an MPI world, along the world's tree, in shutdown/termination.cpp. `losses` counts the ranks
// known to be lost.

/// To the parent: nothing is pending in this subtree.
struct Done {
  static constexpr bool outlasts_drain = true;
  std::uint64_t losses = 0;
  void fields(auto& visit) { visit(losses); }
};

/// To the children: all are done, so stop sending and give your `Balance`.
struct Drain {
  static constexpr bool outlasts_drain = true;
  QueryId query{};
  std::uint64_t losses = 0;
  void fields(auto& visit) { visit(query, losses); }
};

struct Balance {
  static constexpr bool outlasts_drain = true;
  QueryId query{};
  std::uint64_t losses = 0;
  std::uint64_t in_flight = 0;  ///< The envelopes that the subtree has sent less those it has heard, modulo 2^64.
  void fields(auto& visit) { visit(query, losses, in_flight); }
};

/// To the children: nothing is in flight.
struct Bye {
  static constexpr bool outlasts_drain = true;
};

}  // namespace wire
}  // namespace towline
