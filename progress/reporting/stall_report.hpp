#pragma once

#include <span>
#include <stdexcept>

#include "progress/request/channels.hpp"
#include "progress/request/report.hpp"
#include "progress/status/standing.hpp"
#include "progress/transport/peers.hpp"

namespace towline {

/// How long a report waits for a rank's answer before it says that none came. Nothing is decided by that.
inline constexpr Time report_wait = std::chrono::milliseconds(500);
/// A collective is asked about this early, to find the mismatches in which neither side sends to the other.
inline constexpr Time first_question = std::chrono::seconds(1);

/// Thrown out of the engine's turn, with a report, when only ending the job is left.
struct Fatal : std::runtime_error {
  using runtime_error::runtime_error;
};

inline Standing standing_of(const Request& request) {
  if (request.gating.follows)
    return request.gating.follows->operation ? Standing::follows_operation : Standing::follows_promise;
  if (request.gating.behind != nullptr)
    return request.as_running() != nullptr && request.gating.behind->as_running() != nullptr ? Standing::running
                                                                                             : Standing::behind;
  return request.gating.waits_for_gpu() ? Standing::gated : Standing::running;
}

inline Standing standing_of_leaver(const Peers& peers, int rank) {
  return peers.unwinding.contains(rank) ? Standing::unwinding : Standing::leaving;
}

/// For a peer whose answer has not come. Only one that has sent nothing at all since it was `asked` is silent.
inline Standing standing_without_answer(const Peers& peers, int peer, Time asked) {
  if (peers.has_parted(peer)) return standing_of_leaver(peers, peer);
  return peers.heard_since(peer, asked) ? Standing::unasked : Standing::silent;
}

struct Answer {
  int rank = 0;
  Standing standing = Standing::silent;
  std::string note{};  ///< What it is doing instead.
};

/// For a request that has failed, and still cannot have its buffers back.
std::string frozen_report(const Request& request, Time waited);
std::string stall_report(const Request& request, Time waited, bool timed_out, std::span<const Answer> answers,
                         const Context& context, const Channels& channels);

}  // namespace towline
