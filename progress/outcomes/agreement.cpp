#include "progress/outcomes/agreement.hpp"

#include "progress/request/report.hpp"

namespace towline {

void Agreement::give_up(ChannelState& channel, std::uint64_t sequence, Failure failure) {
  collectives_.review_losses(channel);
  if (channel.lost_member) return;
  const auto [entry, fresh] = rounds_.try_emplace(channel.id);
  Round& round = entry->second;
  round.reasons.emplace(sequence, std::move(failure));
  if (fresh) {
    ++channel.disputes;
    ++channel.holds;
    round.id = ++last_id_;
    round.finished = std::max(channel.succeeded, channel.committed_until);
    for (const int peer : *channel.opened->members) {
      if (peer != context_.rank) round.awaited.try_emplace(peer, liveness_, peer);
    }
    outbox_.post_to_others(*channel.opened->members, {{.verb = Verb::hold, .channel = channel.id, .id = round.id}});
  }
  if (round.awaited.empty()) decide(channel);
}

void Agreement::abort(ChannelState& channel, std::string_view reason) {
  if (channel.use == ChannelState::Use::closed) return;
  const Channel& own = *channel.opened;
  const Failure failure{Errc::aborted, fmt::format("channel {} was aborted by {}: {}", quote(own.name),
                                                   rank_name(own, own.rank), quote(reason))};
  // No rank can finish what this one has not submitted, so that much needs no asking.
  failures_.raise(channel, channel.next_sequence, failure);
  if (channel.succeeded < channel.failed_from) give_up(channel, no_sequence, failure);
}

void Agreement::handle(int peer, const Envelope& envelope) {
  const Header& header = envelope.header;
  ChannelState& channel = channels_[header.channel];
  if (header.verb == Verb::hold) {
    ++channel.holds;
    outbox_.post(peer, {{.verb = Verb::held, .channel = channel.id, .place = channel.succeeded, .id = header.id}});
  } else if (header.verb == Verb::release) {
    if (header.detail == 0 && channel.holds > 0) --channel.holds;
    commit(channel, header.place);
  } else if (const auto found = rounds_.find(channel.id); found != rounds_.end() && found->second.id == header.id) {
    Round& round = found->second;
    round.finished = std::max(round.finished, header.place);
    round.awaited.erase(peer);
    if (round.awaited.empty()) decide(channel);
  }
}

void Agreement::review_losses() {
  for (auto next = rounds_.begin(); next != rounds_.end();) {
    ChannelState& channel = channels_[next->first];
    if (!channel.lost_member) {
      ++next;
      continue;
    }
    next = rounds_.erase(next);
    end_round(channel);
  }
}

void Agreement::decide(ChannelState& channel) {
  const Round round = std::move(rounds_.extract(channel.id).mapped());
  const auto reason = round.reasons.lower_bound(round.finished);
  const bool fails = reason != round.reasons.end();
  // If the channel fails, the hold stays: the others hear of the failure only once it has a verdict.
  outbox_.post_to_others(*channel.opened->members,
                         {{.verb = Verb::release, .detail = fails, .channel = channel.id, .place = round.finished}});
  if (fails) failures_.raise(channel, round.finished, reason->second);
  end_round(channel);
  commit(channel, round.finished);
}

void Agreement::end_round(ChannelState& channel) {
  --channel.holds;
  --channel.disputes;
  channels_.review(channel);
}

void Agreement::commit(ChannelState& channel, std::uint64_t finished) {
  channel.committed_until = std::max(channel.committed_until, finished);
  collectives_.wake_oldest(channel);
}

}  // namespace towline
