#pragma once

// The words for where a rank stands, in both the stall reports and towline-status.

#include <span>
#include <string>

#include "progress/base/process_id.hpp"
#include "progress/base/text.hpp"
#include "progress/wire/control_envelopes.hpp"

namespace towline {

/// What follows the rank's name.
inline const char* words_for(Standing standing, Kind kind) {
  switch (standing) {
    case Standing::running: return "has submitted its part";
    case Standing::absent:
      if (kind == Kind::close) return "has not shut down";
      if (kind == Kind::send) return "never submitted a matching receive";
      return is_receive(kind) ? "never submitted a matching send" : "never submitted it";
    case Standing::different: return "submitted something else";
    case Standing::gated: return "waits for its GPU: the stream or event in `after` has not fired";
    case Standing::follows_promise:
      return "waits for its `follows`: a promise that has not been set, or an unfinished continuation or when_all";
    case Standing::follows_operation: return "waits for its `follows`: an operation that is still pending";
    case Standing::behind: return "waits for an earlier operation on the same buffer";
    case Standing::failing: return "has failed it, and waits to get its buffers back";
    case Standing::leaving: return "is shutting down";
    case Standing::unwinding: return "is shutting down because of an exception";
    case Standing::silent: return "does not answer: it is stopped, starved of CPU, or cut off";
    default: return "could not be asked in time";
  }
}

// For when no rank is at fault.
inline constexpr const char* no_message_words = "no rank has sent a matching message";
inline constexpr const char* moving_words = "every rank has submitted its part, and the data is still moving";

/// Such as " (node-b, pid 4312)", or nothing if it is not known.
inline std::string whereabouts(std::span<const ProcessId> processes, int world_rank) {
  if (world_rank >= std::ssize(processes) || processes[world_rank].pid == 0) return {};
  return fmt::format(" ({}, pid {})", printable(processes[world_rank].host), processes[world_rank].pid);
}

}  // namespace towline
