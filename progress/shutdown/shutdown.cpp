#include "progress/shutdown/shutdown.hpp"

#include <spdlog/fmt/ranges.h>

#include "progress/base/text.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {

static std::string rank_list(const std::vector<int>& ranks) {
  constexpr std::size_t most_named = 16;
  const auto named = std::span(ranks).first(std::min(ranks.size(), most_named));
  const std::string names = fmt::format("rank {}", fmt::join(named, ", rank "));
  return ranks.size() > most_named ? fmt::format("{} and {} more", names, ranks.size() - most_named) : names;
}

void Shutdown::leave(Exit exit) {
  peers_.leaving = true;
  if (exit == Exit::unwinding) peers_.unwinding.insert(context_.rank);
  // Nobody can ask a rank that has left a joined world, so it must tell them all.
  for (int peer = 0; context_.joined && peer < context_.size; ++peer) peers_.meet(peer);
  // Every rank then has a neighbour that would miss it.
  if (context_.rank != 0) peers_.meet(context_.tree.parent(context_.rank));
  for (const int child : context_.tree.children(context_.rank, context_.size)) peers_.meet(child);
  peers_.left_at = context_.now;
  channels_.each([this](ChannelState& channel) {
    point_to_point_.review(channel);
    collectives_.drop_orphans(channel);
  });
}

void Shutdown::handle(int peer, wire::Leave leave) {
  if (leave.unwinding && peers_.unwinding.insert(peer).second && peers_.unwinding.size() == 1) {
    context_.log.write(LogLevel::warning, fmt::format("rank {}{} {}", peer, whereabouts(context_.processes, peer),
                                                      words_for(Standing::unwinding, {})));
  }
  leavers_.push_back(peer);
  if (!peers_.leaving) outbox_.post(peer, wire::Farewell{});
  note_flushed(peer, Presence::left);
}

void Shutdown::handle(int peer, const wire::CountQuestion& question) {
  const Sequencing& own = channels_[question.channel].collectives;
  outbox_.post(peer, wire::Count{.channel = question.channel, .submitted = own.submitted, .succeeded = own.succeeded});
}

void Shutdown::note_flushed(int peer, Presence presence) {
  if (std::exchange(peers_.presence[peer], presence) == Presence::present) ++flushed_;
}

void Shutdown::review_losses() {
  flushed_ = std::ranges::count_if(peers_.met, [this](int peer) { return peers_.presence[peer] != Presence::present; });
  ending_.review_losses();
}

void Shutdown::review_partings() {
  channels_.each([this](ChannelState& channel) {
    if (has_running_collective(channel)) check_members(channel);
  });
}

void Shutdown::note_absence(int peer, const wire::Count& count) {
  ChannelState& channel = channels_[count.channel];
  collectives_.commit(channel, count.succeeded);
  if (context_.joined) channel.absences.counted.insert(peer);
  if (count.submitted >= channel.absences.first_missing) return;
  channel.absences.first_missing = count.submitted;
  channel.absences.missing_peer = peer;
  if (channel.opened != nullptr) check_members(channel);
}

/// A member that has parted with no count for the channel has submitted nothing on it.
void Shutdown::count_parted(ChannelState& channel) {
  Absences& absences = channel.absences;
  for (; absences.partings_seen < peers_.parted.size(); ++absences.partings_seen) {
    const int peer = peers_.parted[absences.partings_seen];
    if (absences.counted.contains(peer) || std::ranges::count(*channel.opened->members, peer) == 0) continue;
    absences.first_missing = 0;
    absences.missing_peer = peer;
  }
}

void Shutdown::check_members(ChannelState& channel) {
  const std::vector<int>& members = *channel.opened->members;
  for (; channel.absences.leavers_asked < leavers_.size(); ++channel.absences.leavers_asked) {
    const int peer = leavers_[channel.absences.leavers_asked];
    if (peer != context_.rank && std::ranges::find(members, peer) != members.end()) {
      outbox_.post(peer, wire::CountQuestion{channel.id});
    }
  }
  count_parted(channel);
  if (channel.absences.first_missing >= channel.collectives.submitted || channel.dooms(channel.absences.first_missing))
    return;
  if (const Request* request = collectives_.find(channel.id, channel.absences.first_missing)) {
    const auto rank = static_cast<int>(std::ranges::find(members, channel.absences.missing_peer) - members.begin());
    failures_.raise(channel, channel.absences.first_missing,
                    needs_absent_rank(
                        *request, rank,
                        channel.is_closed_by(channel.absences.missing_peer) ? Errc::closed : Errc::peer_left, peers_));
  }
}

void Shutdown::poll(bool disputes_pending) {
  while (peers_.leaving && told_ < peers_.met.size())
    outbox_.post(peers_.met[told_++], wire::Leave{.unwinding = peers_.unwinding.contains(context_.rank)});
  const bool all_came = peers_.leaving && (peers_.all_came || flushed_ == peers_.met.size() || over());
  const bool more_left = std::exchange(leavers_seen_, leavers_.size()) != leavers_.size();
  if (std::exchange(peers_.all_came, all_came) != all_came || more_left) {
    channels_.each([this](ChannelState& channel) {
      point_to_point_.review(channel);
      if (has_running_collective(channel)) check_members(channel);
    });
  }
  if (!peers_.leaving) return;

  using Stage = Ending::Stage;
  if (ending_.stage() == Stage::working && peers_.all_came && lifecycle_.pending == 0 && !disputes_pending)
    ending_.finish();
  const Time waited = context_.now - peers_.left_at;
  if (!reported_ && !over() && waited >= context_.config.report_after) {
    reported_ = true;
    context_.log.write(LogLevel::warning, "shutdown has waited " + seconds(waited) + " for " + what_it_waits_for());
  }
  // A ping is left out of the final count, and may be left on the wire, so that step gets the whole time again.
  if (!over() && context_.now - std::max(peers_.left_at, ending_.closed_at()) >= context_.config.timeout) {
    need_answers();
  } else {
    needs_.assign({});
  }
}

void Shutdown::drop_untaken() {
  constexpr int most_named = 8;
  std::size_t total = 0;
  std::string where;
  int named = 0;
  channels_.each([&](ChannelState& channel) {
    const std::size_t count = point_to_point_.drop_unexpected(channel);
    total += count;
    if (count == 0 || ++named > most_named) return;
    where += fmt::format(
        "{} {} on {}", named > 1 ? "," : "", count,
        "channel " + quote(channel.name()) + (channel.opened != nullptr ? "" : ", which this rank never used"));
  });
  if (total == 0) return;
  context_.log.write(LogLevel::warning, fmt::format("{} {} sent to this rank and never received:{}{}", total,
                                                    total == 1 ? "message was" : "messages were", where,
                                                    named > most_named ? ", ..." : ""));
}

/// A rank that has been told the end answers no more. Only those that this one waits for are sure not to have been.
void Shutdown::need_answers() {
  std::vector<int> ranks = ending_.awaited();
  if (ending_.stage() == Ending::Stage::working) ranks.insert(ranks.end(), peers_.met.begin(), peers_.met.end());
  needs_.assign(ranks);
}

std::vector<int> Shutdown::stayers() const {
  std::vector<int> ranks;
  std::ranges::copy_if(peers_.met, std::back_inserter(ranks),
                       [this](int peer) { return !peers_.has_left(peer) && !peers_.is_lost(peer); });
  std::ranges::sort(ranks);
  return ranks;
}

std::string Shutdown::what_it_waits_for() const {
  if (ending_.stage() == Ending::Stage::draining) return "the last packets to arrive: a link or a rank stands still";
  if (const std::vector<int> ranks = stayers(); !context_.joined && !ranks.empty())
    return rank_list(ranks) + " to shut down too";
  if (context_.joined && lifecycle_.pending == 0) {
    std::vector<int> silent = ending_.awaited();
    if (!peers_.all_came)
      std::erase_if(silent, [this](int peer) { return peers_.presence[peer] != Presence::present; });
    if (!silent.empty()) return rank_list(silent) + " to take note that this rank leaves";
  }
  if (ending_.stage() == Ending::Stage::working) return rank_list({context_.rank}) + " to finish what is pending";
  return rank_list(ending_.awaited()) + " to finish what is pending, or a rank that it waits for";
}

}  // namespace towline
