#include "progress/membership/liveness.hpp"

#include "progress/status/standing.hpp"

namespace towline {

bool Liveness::is_in_doubt(int peer) const {
  return pings_.contains(peer) && context_.now - pings_.at(peer).asked > tick_;
}

void Liveness::update_probes() {
  std::erase_if(probes_, [this](const auto& probe) {
    const bool needed = peers_.needed.contains(probe.first);
    if (!needed) pings_.close(probe.first);
    return !needed;
  });
  for (const auto& [peer, count] : peers_.needed) {
    probes_.try_emplace(peer, Probe{.since = context_.now, .answered = context_.now});
  }
}

void Liveness::look_at_peers() {
  const Time limit = context_.config.lost_after;
  // It looks every tick, so in a longer gap this rank itself stood still.
  const Time last_look = std::exchange(last_look_, context_.now);
  const Time passed = std::min(context_.now - last_look, 2 * tick_);

  update_probes();
  std::vector<int> silent;
  for (auto& [peer, probe] : probes_) {
    const bool pong_due = pings_.contains(peer);
    const bool quiet = pong_due && !peers_.heard_since(peer, last_look);
    probe.silence = quiet ? probe.silence + passed : Time{};
    if (quiet && probe.silence >= limit) silent.push_back(peer);
    // A peer that has long kept answering is pinged less often.
    const Time interval = std::clamp<Time>((context_.now - probe.since) / 16, tick_, 10 * tick_);
    if (!pong_due && context_.now - probe.answered >= interval) pings_.ask(pings_.open(peer), peer, wire::Ping{});
  }
  for (const int peer : silent) {
    find_lost(peer,
              fmt::format("rank {} needed its answer, and heard nothing from it for {}", context_.rank, seconds(limit)),
              false);
  }
}

void Liveness::note_breakage(int peer, Breakage breakage) {
  if (peers_.is_lost(peer) && !peers_.own_loss && breakage == Breakage::died && peers_.dead.insert(peer).second) {
    for (const int other : peers_.met) outbox_.tell_losses(other);
  }
  if (peers_.is_gone(peer)) return;
  switch (breakage) {
    case Breakage::died:
      return find_lost(peer, fmt::format("rank {} found that its process has died", context_.rank), true);
    case Breakage::ended:
      return find_lost(peer, fmt::format("rank {} found that its endpoint is gone", context_.rank), false);
    case Breakage::unreachable:
      return find_lost(
          peer, fmt::format("rank {} could not reach it for {}", context_.rank, seconds(context_.config.lost_after)),
          false);
    case Breakage::cut:
      // Both ends come to this, so only one of them is lost.
      const int higher = std::max(peer, context_.rank);
      const int lower = std::min(peer, context_.rank);
      find_lost(higher, fmt::format("its connection with rank {} broke, though both were alive", lower), false);
  }
}

void Liveness::withdraw(const std::string& cause) {
  if (!peers_.own_loss) find_lost(context_.rank, cause, false);
}

void Liveness::watch_successor() {
  if (!context_.joined || peers_.departing) return;
  int next = (context_.rank + 1) % context_.size;
  while (peers_.is_gone(next)) next = (next + 1) % context_.size;
  if (next != context_.rank) transport_.watch(next);
}

void Liveness::find_lost(int rank, const std::string& cause, bool died) {
  learn(rank, fmt::format("world rank {}{} is lost: {}", rank, whereabouts(context_.processes, rank), cause), died);
  for (int other = 0; other < context_.size; ++other) outbox_.tell_losses(other);
}

void Liveness::handle(int peer, const wire::Pong& pong) {
  if (pings_.take_answer(peer, pong.query) == nullptr) return;
  pings_.close(peer);
  probes_.at(peer).answered = context_.now;
}

void Liveness::handle(int peer, const wire::Lost& lost) {
  if (lost.world_rank < 0 || lost.world_rank >= context_.size) return context_.fatal_error.set_malformed_packet(peer);
  if (!peers_.is_lost(lost.world_rank)) {
    learn(lost.world_rank, std::string(lost.evidence), lost.died);
  } else if (!lost.died || !peers_.dead.insert(lost.world_rank).second) {
    return;
  }
  for (const int other : peers_.met) outbox_.tell_losses(other);
}

void Liveness::note_expulsion(int peer) {
  if (peers_.is_lost(peer)) return;
  learn(context_.rank,
        fmt::format("world rank {}{} is lost: it was silent for so long that rank {} has given it up", context_.rank,
                    whereabouts(context_.processes, context_.rank), peer),
        false);
}

void Liveness::learn(int rank, const std::string& evidence, bool died) {
  context_.log.write(LogLevel::error, evidence);
  known_lost_.insert(rank);
  news_ = true;
  if (rank != context_.rank) {
    if (died) {
      peers_.dead.insert(rank);
    } else {
      outbox_.post(rank, wire::Lost{rank, evidence});
    }
    cut_off(rank, evidence);
    outbox_.flush();
    if (!died) transport_.expel(rank);
    return watch_successor();
  }
  peers_.own_loss = evidence;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer == rank || peers_.is_lost(peer)) continue;
    outbox_.post(peer, wire::Lost{rank, evidence});
    cut_off(peer, evidence);
  }
}

void Liveness::cut_off(int peer, const std::string& evidence) {
  peers_.presence[peer] = Presence::lost;
  peers_.lost.emplace(peer, evidence);
  peers_.needed.erase(peer);
  pings_.close(peer);
  transport_.disconnect(peer);
}

}  // namespace towline
