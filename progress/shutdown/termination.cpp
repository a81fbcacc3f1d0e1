#include "progress/shutdown/termination.hpp"

namespace towline {

constexpr Time longest_recount_pause = std::chrono::milliseconds(100);

void Termination::finish() {
  stage_ = Stage::done;
  report_done();
}

/// Whether the peer's envelope counts. If the peer knows of fewer losses, it is told, and starts again.
bool Termination::is_current(int peer, std::uint64_t losses) {
  if (stage_ == Stage::over) return false;
  if (losses != peers_.lost.size()) outbox_.tell_losses(peer);
  return losses == peers_.lost.size();
}

void Termination::handle(int peer, const wire::Done& done) {
  if (!is_current(peer, done.losses)) return;
  working_children_.erase(peer);
  report_done();
}

void Termination::handle(int peer, const wire::Drain& drain) {
  if (!is_current(peer, drain.losses)) return;
  stage_ = Stage::draining;
  parents_query_ = drain.query;
  counted_at_ = context_.now;
  if (!outbox_.closed()) closed_at_ = context_.now;
  outbox_.close();
  auto& query = balances_.open(0);
  for (const int child : children_) balances_.ask(query, child, drain);
  if (query.complete()) report_balance();
}

void Termination::handle(int peer, const wire::Balance& balance) {
  auto* query = is_current(peer, balance.losses) ? balances_.take_answer(peer, balance.query) : nullptr;
  if (query == nullptr) return;
  query->state += balance.in_flight;
  if (query->complete()) report_balance();
}

void Termination::handle(int /*peer*/, wire::Bye bye) {
  if (std::exchange(stage_, Stage::over) == Stage::over) return;
  for (const int child : children_) outbox_.post(child, bye);
}

void Termination::review_losses() {
  if (stage_ == Stage::over) return;
  recount_at_ = never;
  while (peers_.is_lost(root_)) ++root_;
  children_.clear();
  for (int rank = root_ + 1; rank < context_.size; ++rank) {
    if (!peers_.is_lost(rank) && parent_of(rank) == context_.rank) children_.push_back(rank);
  }
  working_children_ = {children_.begin(), children_.end()};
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

void Termination::report_done() {
  if (stage_ != Stage::done || !working_children_.empty()) return;
  if (context_.rank == root_) return start_count();
  outbox_.post(parent_of(context_.rank), wire::Done{peers_.lost.size()});
}

/// The root sends its own words to itself, so that even with no children it lets what is in flight arrive.
void Termination::start_count() {
  recount_at_ = never;
  outbox_.post(root_, wire::Drain{.losses = peers_.lost.size()});
}

void Termination::report_balance() {
  const wire::Balance balance{parents_query_, peers_.lost.size(), balances_.at(0).state + own_balance()};
  if (context_.rank != root_) return outbox_.post(parent_of(context_.rank), balance);
  if (balance.in_flight == 0) return outbox_.post(root_, wire::Bye{});
  const Time counting = context_.now - closed_at_;
  recount_at_ = context_.now + std::min({counting / 8, context_.config.lost_after / 8, longest_recount_pause});
}

std::vector<int> Termination::awaited() const {
  std::vector<int> ranks = awaited_in_tree();
  // Once the counts stop, a peer may have been told the end. Its silence must then not last long enough to lose it.
  const bool counts_come = stage_ == Stage::draining && context_.now - counted_at_ < context_.config.lost_after / 2;
  if (!counts_come) return ranks;
  // With an envelope stuck between two ranks, at least one of them has a balance with the other.
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peers_.balance[peer] != 0) ranks.push_back(peer);
  }
  return ranks;
}

std::vector<int> Termination::awaited_in_tree() const {
  const std::set<int>& children = stage_ == Stage::draining ? balances_.at(0).awaited : working_children_;
  if (!children.empty() || context_.rank == root_) return {children.begin(), children.end()};
  return {parent_of(context_.rank)};
}

}  // namespace towline
