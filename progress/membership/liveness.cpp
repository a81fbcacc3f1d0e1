#include "progress/membership/liveness.hpp"

#include "progress/status/standing.hpp"

namespace towline {

void Liveness::add_need(int peer) {
  if (peer == context_.rank || peers_.is_lost(peer)) return;
  if (watches_.empty()) last_look_ = context_.now;
  ++watches_.try_emplace(peer, Watch{.since = context_.now, .ponged = context_.now}).first->second.needs;
}

void Liveness::drop_need(int peer) {
  const auto found = watches_.find(peer);
  if (found != watches_.end() && --found->second.needs == 0) watches_.erase(found);
}

bool Liveness::is_in_doubt(int peer) const {
  const auto found = watches_.find(peer);
  return found != watches_.end() && found->second.pong_due && context_.now - found->second.pinged > tick_;
}

void Liveness::look_at_peers() {
  const Time limit = context_.config.lost_after;
  // It looks every tick, so in a longer gap this rank itself stood still.
  const Time last_look = std::exchange(last_look_, context_.now);
  const Time passed = std::min(context_.now - last_look, 2 * tick_);

  std::vector<int> silent;
  for (auto& [peer, watch] : watches_) {
    const bool quiet = watch.pong_due && !peers_.heard_since(peer, last_look);
    watch.silence = quiet ? watch.silence + passed : Time{};
    if (quiet && watch.silence >= limit) silent.push_back(peer);
    // A peer that has long kept answering is pinged less often.
    const Time interval = std::clamp<Time>((context_.now - watch.since) / 16, tick_, 10 * tick_);
    if (watch.pong_due || context_.now - watch.ponged < interval) continue;
    watch.pong_due = true;
    watch.pinged = context_.now;
    outbox_.post_even_if_closed(peer, {{.verb = Verb::ping, .id = static_cast<std::uint64_t>(watch.pinged.count())}});
  }
  for (const int peer : silent) find_lost(peer);
}

void Liveness::find_lost(int peer) {
  learn(peer, fmt::format("world rank {}{} is lost: rank {} needed its answer, and heard nothing from it for {}", peer,
                          whereabouts(context_.processes, peer), context_.rank, seconds(context_.config.lost_after)));
  for (int other = 0; other < context_.size; ++other) tell_losses(other);
}

void Liveness::handle(int peer, const Envelope& envelope) {
  const Header& header = envelope.header;
  if (header.verb == Verb::ping) outbox_.post_even_if_closed(peer, {{.verb = Verb::pong, .id = header.id}});
  if (header.verb == Verb::pong) note_pong(peer, Time(header.id));
  if (header.verb != Verb::lost) return;
  if (header.place >= peers_.presence.size()) return transport_.reject_packet(peer);
  const auto rank = static_cast<int>(header.place);
  if (peers_.is_lost(rank)) return;
  learn(rank, std::string(envelope.text));
  for (const int other : peers_.met) tell_losses(other);
}

void Liveness::note_pong(int peer, Time pinged) {
  const auto found = watches_.find(peer);
  if (found == watches_.end() || found->second.pinged != pinged) return;
  found->second.pong_due = false;
  found->second.ponged = context_.now;
}

void Liveness::note_expulsion(int peer) {
  if (peers_.is_lost(peer)) return;
  learn(context_.rank, fmt::format("world rank {}{} is lost: it was silent for so long that rank {} has given it up",
                                   context_.rank, whereabouts(context_.processes, context_.rank), peer));
}

void Liveness::learn(int rank, const std::string& evidence) {
  context_.log.write(LogLevel::error, evidence);
  known_lost_.insert(rank);
  news_ = true;
  if (rank != context_.rank) {
    notify(rank, rank, evidence);
    cut_off(rank, evidence);
    outbox_.flush();
    transport_.expel(rank);
    return;
  }
  peers_.outcast = true;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer == rank || peers_.is_lost(peer)) continue;
    notify(peer, rank, evidence);
    cut_off(peer, evidence);
  }
}

void Liveness::cut_off(int peer, const std::string& evidence) {
  peers_.presence[peer] = Presence::lost;
  peers_.lost.emplace(peer, evidence);
  watches_.erase(peer);
  transport_.disconnect(peer);
}

void Liveness::tell_losses(int peer) {
  if (peers_.lost.empty() || peer == context_.rank || peers_.is_lost(peer)) return;
  if (std::exchange(told_[peer], peers_.lost.size()) == peers_.lost.size()) return;
  for (const auto& [rank, evidence] : peers_.lost) notify(peer, rank, evidence);
}

void Liveness::notify(int peer, int lost_rank, std::string_view evidence) {
  const Header header{.verb = Verb::lost, .place = static_cast<std::uint64_t>(lost_rank)};
  outbox_.post_even_if_closed(peer, {.header = header, .text = evidence});
}

}  // namespace towline
