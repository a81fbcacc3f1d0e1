#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

namespace towline {

enum class RequestState : std::uint8_t {
  queued,              ///< In the inbox.
  posted_gated,        ///< A receive with no message yet, and gated too.
  posted,              ///< A receive with no message yet.
  gated,               ///< It waits for its `after`, its `follows`, or an earlier operation on its buffers.
  waiting,             ///< For a peer.
  moving,              ///< Its data has begun to move.
  committed,           ///< A send or receive that this end can no longer give up.
  unmatching,          ///< A receive whose sender has rolled back. It is posted again once its chunks have landed.
  draining,            ///< It has failed, and waits for its buffers, its channel's report or its predecessors.
  done,                ///< The engine is through with it.
  cancelled_in_queue,  ///< It is in the inbox twice: as submitted, and as cancelled.
  cancelled,           ///< It is in the inbox as cancelled. Its future is ready, unless it may have predecessors.
  cancelled_gated,     ///< It was cancelled, and waits for its predecessors.
};

/// A state as users see it. The trace times all but the last.
enum class Phase : std::uint8_t { queued, gated, waiting, moving, failing };

inline const char* name_of(Phase phase) {
  return std::array{"queued", "gated", "waiting for peer", "moving", "failing"}.at(static_cast<std::size_t>(phase));
}

struct StateRow {
  [[nodiscard]] constexpr bool may_become(RequestState next) const {
    return (moves >> static_cast<int>(next) & 1U) != 0;
  }

  const char* name = "done";
  Phase phase = Phase::failing;
  unsigned moves = 0;
};

inline constexpr auto state_rows = [] {
  using enum RequestState;
  std::array<StateRow, 16> rows{};
  const auto row = [&](RequestState state, const char* name, Phase phase, std::initializer_list<RequestState> moves) {
    rows[static_cast<int>(state)] = {name, phase};
    for (const RequestState next : moves) rows[static_cast<int>(state)].moves |= 1U << static_cast<int>(next);
  };
  row(queued, "queued", Phase::queued, {posted_gated, posted, gated, waiting, done, cancelled_in_queue});
  row(posted_gated, "posted_gated", Phase::gated, {posted, gated, draining, cancelled});
  row(posted, "posted", Phase::waiting, {waiting, draining, cancelled});
  row(gated, "gated", Phase::gated,
      {waiting, committed, unmatching, draining});  // Committed, if its receive turns it down.
  row(waiting, "waiting", Phase::waiting, {moving, committed, unmatching, draining, done});
  row(moving, "moving", Phase::moving, {committed, unmatching, draining, done});
  row(committed, "committed", Phase::moving, {draining, done});
  row(unmatching, "unmatching", Phase::waiting, {posted_gated, posted, draining});
  row(draining, "draining", Phase::failing, {done});
  row(cancelled_in_queue, "cancelled_in_queue", Phase::failing, {cancelled});
  row(cancelled, "cancelled", Phase::failing, {cancelled_gated, done});
  row(cancelled_gated, "cancelled_gated", Phase::failing, {done});
  return rows;
}();

constexpr const StateRow& row_of(RequestState state) { return state_rows[static_cast<int>(state)]; }

/// A bit for each state that may become `next`. With a constant, a check of a move then takes one instruction.
constexpr unsigned sources_of(RequestState next) {
  constexpr auto sources = [] {
    std::array<unsigned, state_rows.size()> all{};
    for (std::size_t from = 0; from < all.size(); ++from) {
      for (std::size_t to = 0; to < all.size(); ++to) all[to] |= (state_rows[from].moves >> to & 1U) << from;
    }
    return all;
  }();
  return sources[static_cast<int>(next)];
}

constexpr bool is_among(RequestState state, unsigned states) { return (states >> static_cast<int>(state) & 1U) != 0; }

/// Told of every move, so that the simulation can show which it never took.
inline void (*move_observer)(RequestState from, RequestState to) = nullptr;

}  // namespace towline
