#include "progress/shutdown/termination.hpp"

namespace towline {

void Termination::finish() {
  stage_ = Stage::done;
  report();
}

void Termination::handle(int peer, const Header& header) {
  if (stage_ == Stage::over) return;
  if (header.verb == Verb::bye) return end();
  if (header.id != peers_.lost.size()) return liveness_.tell_losses(peer);
  if (header.verb == Verb::drain) return drain();
  below_ += header.place;
  unheard_.erase(peer);
  report();
}

void Termination::review_losses() {
  if (stage_ == Stage::over) return;
  while (peers_.is_lost(root_)) ++root_;
  children_.clear();
  for (int rank = root_ + 1; rank < context_.size; ++rank) {
    if (!peers_.is_lost(rank) && parent_of(rank) == context_.rank) children_.push_back(rank);
  }
  unheard_ = {children_.begin(), children_.end()};
  if (stage_ != Stage::working) finish();
}

/// Its nearest ancestor that is not lost, or else the root.
int Termination::parent_of(int rank) const {
  while (rank > 0) {
    rank = context_.tree.parent(rank);
    if (!peers_.is_lost(rank)) return rank;
  }
  return root_;
}

std::uint64_t Termination::own_balance() const {
  std::uint64_t sum = 0;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (!peers_.is_lost(peer)) sum += peers_.balance[peer];
  }
  return sum;
}

/// Speaks for the subtree, if all of it has been heard.
void Termination::report() {
  if (stage_ == Stage::working || !unheard_.empty()) return;
  const bool draining = stage_ == Stage::draining;
  const std::uint64_t in_flight = draining ? below_ + own_balance() : 0;
  if (context_.rank != root_) return tell(parent_of(context_.rank), draining ? Verb::balance : Verb::done, in_flight);
  // The root tells itself, so that even with no children it lets what is in flight arrive.
  tell(root_, draining && in_flight == 0 ? Verb::bye : Verb::drain);
}

void Termination::drain() {
  stage_ = Stage::draining;
  if (!outbox_.closed()) closed_at_ = context_.now;
  outbox_.close();
  below_ = 0;
  unheard_ = {children_.begin(), children_.end()};
  for (const int child : children_) tell(child, Verb::drain);
  report();
}

void Termination::end() {
  stage_ = Stage::over;
  for (const int child : children_) tell(child, Verb::bye);
}

void Termination::tell(int peer, Verb verb, std::uint64_t place) {
  liveness_.tell_losses(peer);
  outbox_.post_even_if_closed(peer, {{.verb = verb, .place = place, .id = peers_.lost.size()}});
}

std::vector<int> Termination::awaited() const {
  if (!unheard_.empty() || context_.rank == root_) return {unheard_.begin(), unheard_.end()};
  return {parent_of(context_.rank)};
}

}  // namespace towline
