#include "progress/outcomes/agreement.hpp"

#include "progress/request/report.hpp"

namespace towline {

void Agreement::give_up(ChannelState& channel, std::uint64_t sequence, Failure failure) {
  collectives_.review_losses(channel);
  if (channel.absences.lost_member) return;
  if (!rounds_.contains(channel.id)) {
    ++channel.disputes;
    ++channel.collectives.open_votes;
    auto& round = rounds_.open(
        channel.id, {.finished = std::max(channel.collectives.succeeded, channel.collectives.committed_until)});
    for (const int peer : *channel.opened->members) {
      if (peer != context_.rank && !peers_.has_parted(peer)) rounds_.ask(round, peer, wire::Prepare{});
    }
  }
  auto& round = rounds_.at(channel.id);
  round.state.reasons.emplace(sequence, std::move(failure));
  if (round.complete()) decide(channel);
}

void Agreement::abort(ChannelState& channel, std::string_view reason) {
  if (channel.use == ChannelState::Use::closed) return;
  const Channel& own = *channel.opened;
  const Failure failure{Errc::aborted, fmt::format("channel {} was aborted by {}: {}", quote(own.name),
                                                   rank_name(own, own.rank), quote(reason))};
  // No rank can finish what this one has not submitted, so that much needs no asking.
  failures_.raise(channel, channel.collectives.submitted, failure);
  if (channel.collectives.succeeded < channel.failure.from) give_up(channel, no_sequence, failure);
}

void Agreement::handle(int peer, const wire::Prepare& prepare) {
  ChannelState& channel = channels_[prepare.query.subject];
  ++channel.collectives.open_votes;
  outbox_.post(peer, wire::Vote{prepare.query, channel.collectives.succeeded});
}

void Agreement::handle(int peer, const wire::Vote& vote) {
  auto* round = rounds_.take_answer(peer, vote.query);
  if (round == nullptr) return;
  round->state.finished = std::max(round->state.finished, vote.succeeded);
  if (round->complete()) decide(channels_[vote.query.subject]);
}

/// If the channel fails, the vote stays open: this rank hears of the failure only once it has a verdict.
void Agreement::handle(int /*peer*/, const wire::Decision& decision) {
  ChannelState& channel = channels_[decision.channel];
  if (!decision.fails && channel.collectives.open_votes > 0) --channel.collectives.open_votes;
  collectives_.commit(channel, decision.finished);
}

void Agreement::review_losses() {
  channels_.each([this](ChannelState& channel) {
    if (channel.absences.lost_member && rounds_.contains(channel.id)) end_round(channel);
  });
}

void Agreement::review_partings() {
  for (const std::uint64_t channel : rounds_.excuse_parted()) {
    if (rounds_.at(channel).complete()) decide(channels_[channel]);
  }
}

void Agreement::decide(ChannelState& channel) {
  Round round = std::move(rounds_.at(channel.id).state);
  round.finished = std::max(round.finished, channel.collectives.committed_until);
  const auto reason = round.reasons.lower_bound(round.finished);
  const bool fails = reason != round.reasons.end();
  outbox_.post_to_others(*channel.opened->members,
                         wire::Decision{.channel = channel.id, .finished = round.finished, .fails = fails});
  if (fails) failures_.raise(channel, round.finished, reason->second);
  end_round(channel);
  collectives_.commit(channel, round.finished);
}

void Agreement::end_round(ChannelState& channel) {
  rounds_.close(channel.id);
  --channel.collectives.open_votes;
  --channel.disputes;
  channels_.review(channel);
}

}  // namespace towline
