#include "progress/outcomes/failures.hpp"

#include "progress/base/utf8.hpp"

namespace towline {

void Failures::raise(ChannelState& channel, std::uint64_t sequence, const Failure& failure) {
  if (sequence >= channel.failure.from) return;
  apply(channel, sequence, nullptr);
  if (channel.failure.verdict) return tell_members(channel);
  if (proposals_.contains(channel.id)) {
    proposals_.at(channel.id).state.fell_further = true;
    return;
  }
  proposals_.open(channel.id, {failure});
  ++channel.disputes;
  propose_to_next(channel);
}

/// It ends at this rank at the latest, which never declines its own proposal.
void Failures::propose_to_next(ChannelState& channel) {
  // An arbiter that had picked a report sent it to all the ranks as it closed the channel, and so before it declined.
  if (channel.failure.verdict) return settle(channel, true);
  auto& query = proposals_.at(channel.id);
  Proposal& proposal = query.state;
  int peer = 0;
  do {
    peer = channel.opened->world_rank(++proposal.arbiter);
  } while (peers_.is_gone(peer));
  if (channel.failure.inherited) proposal.failure = *channel.failure.inherited;
  proposals_.ask(query, peer, wire::Propose{.notice = {channel.id, channel.failure.from, proposal.failure}});
}

void Failures::handle(int peer, const wire::Propose& propose) {
  const auto& [id, sequence, failure] = propose.notice;
  ChannelState& channel = channels_[id];
  const bool closed = channel.use == ChannelState::Use::closed;
  if (peers_.departing || (closed && channel.disputes == 0 && !has_running_collective(channel)))
    return outbox_.post(peer, wire::Decline{propose.query});
  const bool news = sequence < channel.failure.told_from;
  apply(channel, sequence, &failure);
  channel.failure.told_from = std::min(channel.failure.told_from, sequence);
  if (closed && news) tell_members(channel);
  outbox_.post(
      peer,
      wire::Verdict{.query = propose.query, .notice = {id, sequence, *channel.failure.verdict}, .must_pass_on = news});
}

void Failures::settle(ChannelState& channel, bool must_tell) {
  if (must_tell || proposals_.at(channel.id).state.fell_further) tell_members(channel);
  proposals_.close(channel.id);
  --channel.disputes;
  channels_.review(channel);
}

void Failures::handle(int peer, const wire::Verdict& verdict) {
  handle(peer, verdict.notice);
  if (proposals_.take_answer(peer, verdict.query)) settle(channels_[verdict.notice.channel], verdict.must_pass_on);
}

void Failures::handle(int peer, const wire::Decline& decline) {
  if (proposals_.take_answer(peer, decline.query)) propose_to_next(channels_[decline.query.subject]);
}

void Failures::handle(int /*peer*/, const wire::ChannelFailed& notice) {
  apply(channels_[notice.channel], notice.sequence, &notice.failure);
}

void Failures::handle(int /*peer*/, const wire::LastVerdict& last) {
  channels_[last.channel].failure.inherited = std::make_unique<Failure>(last.failure);
}

void Failures::review_partings() {
  for (const std::uint64_t channel : proposals_.excuse_parted()) propose_to_next(channels_[channel]);
}

void Failures::review_losses() {
  channels_.each([this](ChannelState& channel) {
    point_to_point_.review(channel);
    if (channel.opened == nullptr) return;
    collectives_.review_losses(channel);
    if (proposals_.contains(channel.id) &&
        peers_.is_lost(channel.opened->world_rank(proposals_.at(channel.id).state.arbiter))) {
      propose_to_next(channel);
    } else if (channel.failure.verdict && channel.absences.lost_member) {
      // The lost rank may have been the one to pass the verdict on.
      const bool picked_here = channel.failure.told_from != no_sequence;
      if (picked_here || peers_.is_lost(channel.opened->world_rank(0))) tell_members(channel);
    }
  });
}

void Failures::fail_everything(const Failure& failure) {
  channels_.each([&](ChannelState& channel) {
    if (!channel.failure.verdict) channel.failure.verdict = std::make_unique<Failure>(failure);
    for (Request& request : channel.live) lifecycle_.fail(request, failure);
  });
  lifecycle_.fail_unpublished_sends(failure);
}

void Failures::apply(ChannelState& channel, std::uint64_t sequence, const Failure* verdict) {
  const bool adopted = verdict != nullptr && !channel.failure.verdict;
  if (!adopted && sequence >= channel.failure.from) return;
  channel.failure.from = std::min(channel.failure.from, sequence);
  if (adopted) {
    channel.failure.verdict =
        std::make_unique<Failure>(Failure{verdict->code, std::string(head_of(verdict->text, wire::max_text_bytes))});
    if (channel.use != ChannelState::Use::closed || !channel.live.empty())
      context_.log.write(LogLevel::error, channel.failure.verdict->text);
    point_to_point_.review(channel);
  }

  for (Request& request : channel.live) {
    if (request.as_running() != nullptr && request.as_running()->sequence >= channel.failure.from) {
      lifecycle_.fail(request);
      lifecycle_.wake(request);  // It may have been waiting for the verdict.
    }
  }
  collectives_.drop_orphans(channel);
}

void Failures::tell_members(const ChannelState& channel) {
  const wire::ChannelFailed notice{channel.id, channel.failure.from, *channel.failure.verdict};
  outbox_.post_to_others(*channel.opened->members, notice);
}

}  // namespace towline
