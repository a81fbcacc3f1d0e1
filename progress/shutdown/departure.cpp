#include "progress/shutdown/departure.hpp"

namespace towline {

/// How long the last packets may wait for room at a peer that has parted, and so can no longer be lost.
constexpr Time longest_flush = std::chrono::seconds(10);

void Departure::finish() {
  stage_ = Stage::done;
  peers_.departing = true;
  const std::vector<int> stayers = awaited();
  channels_.each([&](const ChannelState& channel) {
    const Sequencing& collectives = channel.collectives;
    if (channel.opened != nullptr && collectives.submitted > 0) {
      outbox_.post_to_others(
          *channel.opened->members,
          wire::Count{.channel = channel.id, .submitted = collectives.submitted, .succeeded = collectives.succeeded});
    }
    // It may have picked the report of a channel that it never opened, and whose members it does not know.
    const bool picked_here = channel.failure.told_from != no_sequence;
    if (picked_here) {
      const std::span<const int> told = channel.opened != nullptr ? *channel.opened->members : stayers;
      outbox_.post_to_others(told, wire::LastVerdict{channel.id, *channel.failure.verdict});
    }
  });
  outbox_.post_to_others(stayers, wire::Depart{});
}

std::vector<int> Departure::awaited() const {
  std::vector<int> ranks;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer != context_.rank && !peers_.is_gone(peer)) ranks.push_back(peer);
  }
  return ranks;
}

void Departure::release_peers() {
  std::erase_if(to_part_with_, [this](int peer) {
    if (!peers_.is_gone(peer) && chunks_.expects_from(peer)) return false;
    outbox_.post(peer, wire::Release{});
    part_with(peer);
    return true;
  });
}

void Departure::part_with(int peer) {
  if (peers_.is_gone(peer)) return;
  peers_.presence[peer] = Presence::parted;
  peers_.parted.push_back(peer);
  peers_.needed.erase(peer);
  transport_.disconnect(peer);
}

void Departure::try_to_end() {
  if (stage_ == Stage::done) {
    if (!awaited().empty()) return;
    stage_ = Stage::draining;
    closed_at_ = context_.now;
  }
  if (!outbox_.idle() && context_.now - closed_at_ < longest_flush) return;
  outbox_.close();
  stage_ = Stage::over;
}

}  // namespace towline
