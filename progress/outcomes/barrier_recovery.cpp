#include "progress/outcomes/barrier_recovery.hpp"

namespace towline {

void BarrierRecovery::review() {
  channels_.each([this](ChannelState& channel) {
    if (doubts_.contains(channel.id)) return ask(channel, std::move(doubts_.at(channel.id).state));
    const CollectiveRequest* barrier = collectives_.barrier_in_doubt(channel);
    if (barrier == nullptr) return;
    ++channel.disputes;
    ask(channel, {barrier->sequence});
  });
}

void BarrierRecovery::ask(ChannelState& channel, Doubt doubt) {
  const std::vector<int>& members = *channel.opened->members;
  const int arbiter = *std::ranges::find_if(members, [this](int peer) { return !peers_.is_gone(peer); });
  const bool asks_arbiter = arbiter != context_.rank;
  const wire::BarrierQuestion question{.sequence = doubt.sequence, .wants_decision = asks_arbiter};
  auto& query = doubts_.open(channel.id, std::move(doubt));
  for (const int peer : asks_arbiter ? std::span(&arbiter, 1) : std::span(members)) {
    if (peer == context_.rank || peers_.is_gone(peer)) continue;
    doubts_.ask(query, peer, question);
  }
  if (query.complete()) settle(channel);
}

/// A rank that is not in doubt has finished the barrier, or never will.
void BarrierRecovery::handle(int peer, const wire::BarrierQuestion& question) {
  const std::uint64_t channel = question.query.subject;
  const bool in_doubt = doubts_.contains(channel) && doubts_.at(channel).state.sequence == question.sequence;
  if (!question.wants_decision || !in_doubt) return answer(peer, question.query);
  doubts_.at(channel).state.askers.emplace_back(peer, question.query);
}

void BarrierRecovery::answer(int peer, wire::QueryId query) {
  const Sequencing& own = channels_[query.subject].collectives;
  outbox_.post(peer, wire::BarrierAnswer{query, std::max(own.succeeded, own.committed_until)});
}

void BarrierRecovery::handle(int peer, const wire::BarrierAnswer& answer) {
  const auto* query = doubts_.take_answer(peer, answer.query);
  if (query == nullptr) return;
  ChannelState& channel = channels_[answer.query.subject];
  collectives_.commit(channel, answer.finished);
  if (query->complete() || answer.finished > query->state.sequence) settle(channel);
}

void BarrierRecovery::settle(ChannelState& channel) {
  if (CollectiveRequest* barrier = collectives_.barrier_in_doubt(channel)) collectives_.fail_for_loss(*barrier);
  for (const auto& [peer, query] : doubts_.at(channel.id).state.askers) answer(peer, query);
  doubts_.close(channel.id);
  --channel.disputes;
  channels_.review(channel);
}

}  // namespace towline
