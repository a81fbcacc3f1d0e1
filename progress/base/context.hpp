#pragma once

#include <span>
#include <string>

#include <towline/runtime.hpp>

#include "progress/base/log.hpp"
#include "progress/base/process_id.hpp"
#include "progress/base/recycler.hpp"
#include "progress/base/time.hpp"
#include "progress/base/tree.hpp"

namespace towline {

/// The first error after which an engine cannot go on. Whoever meets one records it and returns, so that no step is
/// left halfway, and the engine's owner ends the job after the turn.
struct FatalError {
  explicit operator bool() const { return !text.empty(); }
  void set(std::string cause) {
    if (text.empty()) text = std::move(cause);
  }
  void set_malformed_packet(int peer) { set("rank " + std::to_string(peer) + " sent a malformed packet"); }

  std::string text;
};

/// What all the parts of one engine share. It leads to no part. Only the thread that turns the engine uses it.
struct Context {
  std::pmr::polymorphic_allocator<> allocator() { return &memory; }

  const Config config;
  const int rank;
  const int size;
  const Log& log;
  const std::span<const int> hosts{};  ///< A number for each world rank, the same for those of one node.
  const Tree tree{};
  const std::span<const ProcessId> processes{};  ///< By world rank.
  const bool joined = false;  ///< The world started from addresses, so its ranks can die or leave one by one.
  Time now{};                 ///< The engine's owner sets it before each turn.
  Counters counters{};
  Recycler memory{};
  FatalError fatal_error{};
};

}  // namespace towline
