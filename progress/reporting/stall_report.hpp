#pragma once

#include <span>
#include <stdexcept>

#include "progress/request/report.hpp"
#include "progress/status/standing.hpp"

namespace towline {

/// How long a report waits for a rank's answer before it says that none came. Nothing is decided by that.
inline constexpr Time report_wait = std::chrono::milliseconds(500);

/// Thrown out of the engine's turn, with a report, when only ending the job is left.
struct Fatal : std::runtime_error {
  using runtime_error::runtime_error;
};

inline Standing standing_of(const Request& request) {
  if (request.follows) return request.follows->operation ? Standing::follows_operation : Standing::follows_promise;
  if (request.behind != nullptr)
    return request.run != nullptr && request.behind->run != nullptr ? Standing::running : Standing::behind;
  return request.waits_for_gpu() ? Standing::gated : Standing::running;
}

struct Answer {
  int rank = 0;
  Standing standing = Standing::silent;
  std::string note{};  ///< What it is doing instead.
};

/// For a request that has failed, and still cannot have its buffers back.
std::string frozen_report(const Request& request, Time waited);
std::string stall_report(const Request& request, Time waited, bool timed_out, std::span<const Answer> answers,
                         std::span<const ProcessId> processes);

}  // namespace towline
