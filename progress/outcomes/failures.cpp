#include "progress/outcomes/failures.hpp"

#include "progress/base/utf8.hpp"

namespace towline {

void Failures::raise(ChannelState& channel, std::uint64_t sequence, const Failure& failure) {
  if (sequence >= channel.failed_from) return;
  apply(channel, sequence, nullptr);
  if (channel.verdict) return tell_members(channel);
  const auto [proposal, fresh] = proposals_.try_emplace(channel.id, Proposal{failure});
  proposal->second.fell_further = !fresh;
  if (!fresh) return;
  ++channel.disputes;
  propose_to_next(channel);
}

/// It ends at this rank at the latest, which never declines its own proposal.
void Failures::propose_to_next(ChannelState& channel) {
  // An arbiter that had picked a report sent it to all the ranks as it closed the channel, and so before it declined.
  if (channel.verdict) return settle(channel, true);
  Proposal& proposal = proposals_.at(channel.id);
  int peer = 0;
  do {
    peer = channel.opened->world_rank(++proposal.arbiter);
  } while (peers_.is_lost(peer));
  proposal.awaited.clear();
  proposal.awaited.try_emplace(peer, liveness_, peer);
  outbox_.post(
      peer, carrying({.verb = Verb::propose, .channel = channel.id, .place = channel.failed_from}, proposal.failure));
}

void Failures::consider(int proposer, ChannelState& channel, const Envelope& proposal) {
  const bool closed = channel.use == ChannelState::Use::closed;
  if (closed && channel.disputes == 0 && std::ranges::none_of(channel.live, &Request::run)) {
    outbox_.post(proposer, {{.verb = Verb::decline, .channel = channel.id}});
    return;
  }
  const std::uint64_t sequence = proposal.header.place;
  const Failure failure = failure_in(proposal);
  const bool news = sequence < channel.told_from;
  apply(channel, sequence, &failure);
  channel.told_from = std::min(channel.told_from, sequence);
  if (closed && news) tell_members(channel);
  const Header verdict{.verb = Verb::verdict, .channel = channel.id, .place = sequence, .id = news ? 1U : 0U};
  outbox_.post(proposer, carrying(verdict, *channel.verdict));
}

void Failures::settle(ChannelState& channel, bool must_tell) {
  if (must_tell || proposals_.at(channel.id).fell_further) tell_members(channel);
  proposals_.erase(channel.id);
  --channel.disputes;
  channels_.review(channel);
}

void Failures::handle(int peer, const Envelope& envelope) {
  const Header& header = envelope.header;
  ChannelState& channel = channels_[header.channel];
  if (header.verb == Verb::propose) return consider(peer, channel, envelope);
  if (header.verb != Verb::decline) {
    const Failure failure = failure_in(envelope);
    apply(channel, header.place, &failure);
  }
  if (header.verb == Verb::fail || !proposals_.contains(channel.id)) return;
  if (header.verb == Verb::verdict) {
    settle(channel, header.id != 0);
  } else {
    propose_to_next(channel);
  }
}

void Failures::review_losses() {
  channels_.each([this](ChannelState& channel) {
    point_to_point_.review(channel);
    if (channel.opened == nullptr) return;
    collectives_.review_losses(channel);
    const auto proposal = proposals_.find(channel.id);
    if (proposal != proposals_.end() && peers_.is_lost(channel.opened->world_rank(proposal->second.arbiter))) {
      propose_to_next(channel);
    } else if (channel.verdict && channel.lost_member) {
      // The lost rank may have been the one to pass the verdict on.
      const bool picked_here = channel.told_from != no_sequence;
      if (picked_here || peers_.is_lost(channel.opened->world_rank(0))) tell_members(channel);
    }
  });
}

void Failures::fail_everything(const Failure& failure) {
  channels_.each([&](ChannelState& channel) {
    if (!channel.verdict) channel.verdict = std::make_unique<Failure>(failure);
    for (Request& request : channel.live) lifecycle_.fail(request, failure);
  });
  lifecycle_.spoil_unpublished_sends(failure);
}

void Failures::apply(ChannelState& channel, std::uint64_t sequence, const Failure* verdict) {
  const bool adopted = verdict != nullptr && !channel.verdict;
  if (!adopted && sequence >= channel.failed_from) return;
  channel.failed_from = std::min(channel.failed_from, sequence);
  if (adopted) {
    channel.verdict =
        std::make_unique<Failure>(Failure{verdict->code, std::string(head_of(verdict->text, max_text_bytes))});
    if (channel.use != ChannelState::Use::closed || !channel.live.empty())
      context_.log.write(LogLevel::error, channel.verdict->text);
    point_to_point_.review(channel);
  }

  for (Request& request : channel.live) {
    if (request.run != nullptr && request.sequence >= channel.failed_from) {
      lifecycle_.fail(request);
      lifecycle_.wake(request);  // It may have been waiting for the verdict.
    }
  }
  collectives_.drop_orphans(channel);
}

void Failures::tell_members(const ChannelState& channel) {
  const Envelope notice =
      carrying({.verb = Verb::fail, .channel = channel.id, .place = channel.failed_from}, *channel.verdict);
  outbox_.post_to_others(*channel.opened->members, notice);
}

}  // namespace towline
