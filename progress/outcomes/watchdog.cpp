#include "progress/outcomes/watchdog.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;
using Lateness = Timer::Lateness;

/// How often an operation that is being given up is looked at again.
constexpr Time recheck = 250ms;

bool can_be_late(const Request& request) {
  return !request.timer.listens || request.gated() || request.buffer_users > 0;
}

void notice_lateness(Request& request) {
  request.timer.lateness = std::max(request.timer.lateness, Lateness::asked_about);
}

/// The world ranks without whose word it cannot end.
std::vector<int> peers_of(const Request& request) {
  if (request.as_running() != nullptr && !request.draining()) return *request.channel->members;
  std::vector<int> peers;
  for (const Transfer& transfer : transfers_of(request)) {
    if (transfer.needs_peer()) peers.push_back(transfer.peer);
  }
  return peers;
}

}  // namespace

/// A report or a timeout asks every rank. In a large channel they therefore take turns, a level of its tree at a time,
/// and the first to speak does so for all.
Time Watchdog::turn_after(const Request& request, Time since, Time wait) const {
  const Channel& channel = *request.channel;
  const Time moment = saturating_add(since, wait);
  if (request.as_running() == nullptr || !context_.tree.is_large(channel.size())) return moment;
  return saturating_add(moment, context_.tree.depth(channel.rank) * std::min(wait / 8, 2 * report_wait));
}

/// A message's time starts anew whenever a piece of it moves.
Time Watchdog::deadline_of(const Request& request) const {
  if (request.gating.urgency == Urgency::unwound) return request.timer.start;
  return turn_after(
      request,
      request.as_running() == nullptr ? std::max(request.timer.start, request.timer.restarted) : request.timer.start,
      request.timer.timeout);
}

/// A receive needs nobody's word to time out, so it asks ahead, and is on time.
Time Watchdog::last_inquiry_time_of(const Request& request) const {
  const Time deadline = deadline_of(request);
  if (deadline == never || !is_receive(request.kind())) return deadline;
  return deadline - std::min(request.timer.timeout / 2, report_wait);
}

Time Watchdog::report_time_of(const Request& request) const {
  if (request.timer.lateness == Lateness::reported) return never;
  return turn_after(request, request.timer.start, context_.config.report_after);
}

bool Watchdog::can_be_given_up(const Request& request) const {
  if (const CollectiveRequest* collective = request.as_running())
    return collective->sequence >= request.channel_state().collectives.committed_until;
  if (request.committed() || recalls_.is_open(request)) return false;
  if (!is_receive(request.kind())) return true;
  const MessageRequest& receive = *request.as_message();
  if (point_to_point_.can_roll_back(receive)) return true;
  // If both ends are ready it will soon end by itself. Otherwise the unwinding could wait for ever.
  return request.gating.urgency == Urgency::unwound && receive.transfer.route == Route::undecided;
}

void Watchdog::watch(Request& request) {
  const bool as_good_as_over = request.draining() || (request.committed() && request.buffer_users == 0);
  if (as_good_as_over || !can_be_late(request)) return;
  if (request.timer.start == context_.now && request.timer.timeout >= 2 * alarm_delay_ &&
      !request.timer.alarm_hook.is_linked()) {
    new_.push_back(request.timer);
  } else {
    set_next_alarm(request);
  }
}

void Watchdog::watch_again(Request& request) {
  if (request.draining()) return;
  if (request.timer.new_hook.is_linked()) return;
  if (request.posted() && inquiries_.find(request) == nullptr) return watch(request);
  if (request.timer.alarm_hook.is_linked() || request.timer.lateness == Lateness::reported) return;
  set_alarm(request, saturating_add(context_.now, context_.config.report_after));
}

void Watchdog::watch_failing(Request& request) {
  request.timer.stop();
  inquiries_.forget(request);
  recalls_.forget(request);
  if (request.buffer_users == 0) return forget(request);
  set_alarm(request, context_.now + alarm_delay_);
}

void Watchdog::watch_predecessors(Request& request) {
  forget(request);
  set_alarm(request,
            std::min(request.gating.urgency == Urgency::none ? deadline_of(request) : never, report_time_of(request)));
}

void Watchdog::expedite(Request& request) {
  if (request.draining() || request.gating.own_part_over || request.state() == RequestState::cancelled) return;
  if (is_point_to_point(request.kind())) {
    request.timer.timeout = std::min(request.timer.timeout, context_.now - request.timer.start);
  } else if (request.gating.urgency != Urgency::unwound) {
    return;
  }
  request.timer.listens = false;
  inquiries_.forget(request);
  set_alarm(request, context_.now);
}

void Watchdog::forget_late(Request& request) {
  inquiries_.forget(request);
  recalls_.forget(request);
  overdue_.erase(request.serial);
}

void Watchdog::set_alarm(Request& request, Time moment) {
  request.timer.stop();
  request.timer.alarm = moment;
  Alarms& alarms = moment != never ? alarms_ : reported_;
  alarms.insert(alarms.end(), request.timer);
}

void Watchdog::set_next_alarm(Request& request) {
  const Time deadline = deadline_of(request);
  const bool can_give_up = can_be_given_up(request);
  Time next = std::min(can_give_up ? last_inquiry_time_of(request) : deadline, report_time_of(request));
  if (request.timer.lateness == Lateness::unnoticed && request.as_running() != nullptr)
    next = std::min(next, request.timer.start + first_question);

  if (context_.now >= deadline && !can_give_up) {
    need_peers(request);
    next = std::min(report_time_of(request), context_.now + recheck);
  } else {
    overdue_.erase(request.serial);
  }
  set_alarm(request, next);
}

Watchdog::Overdue& Watchdog::need_peers(Request& request) {
  notice_lateness(request);
  Overdue& overdue = overdue_.try_emplace(request.serial, Overdue{Needs(peers_)}).first->second;
  overdue.needs.assign(peers_of(request));
  return overdue;
}

void Watchdog::poll() {
  while (!new_.empty() && context_.now - new_.front().start >= alarm_delay_) set_next_alarm(Request::of(new_.front()));
  for (int handled = 0; handled < 256 && !alarms_.empty() && alarms_.begin()->alarm <= context_.now; ++handled) {
    on_alarm(Request::of(*alarms_.begin()));
  }
}

void Watchdog::on_alarm(Request& request) {
  if (request.gating.own_part_over) return on_alarm_behind_predecessors(request);
  if (request.draining()) return on_alarm_while_failing(request);
  if (request.state() == RequestState::cancelled || !can_be_late(request)) return forget(request);
  if (inquiries_.find(request) != nullptr) return conclude(request);

  const bool can_give_up = can_be_given_up(request);
  if (can_give_up && request.gating.urgency == Urgency::unwound) return give_up(request, unwound(request));
  if (can_give_up && context_.now >= last_inquiry_time_of(request)) return inquire(request);

  // Only a channel's oldest collective speaks for it. The others look again, ever less often.
  if (request.as_running() != nullptr &&
      request.as_running()->sequence > request.channel_state().collectives.succeeded) {
    const Time next_look = context_.now + std::max(context_.now - request.timer.start, first_question);
    if (context_.now < deadline_of(request)) return set_alarm(request, std::min(deadline_of(request), next_look));
  }
  const bool first_look = request.as_running() != nullptr && request.timer.lateness == Lateness::unnoticed;
  if (first_look || context_.now >= report_time_of(request)) return inquire(request);
  set_next_alarm(request);
}

/// A peer that keeps its buffers either goes on or is lost. Past that, only MPI or a GPU can be keeping them.
void Watchdog::on_alarm_while_failing(Request& request) {
  if (request.buffer_users == 0) return forget(request);
  Overdue& overdue = need_peers(request);
  const bool in_doubt =
      std::ranges::any_of(overdue.needs.ranks(), [&](int peer) { return liveness_.is_in_doubt(peer); });
  const Time last_check = std::exchange(overdue.checked, context_.now);
  if (last_check == Time{} || request.timer.restarted > last_check) {
    overdue.stuck = {};
  } else if (!in_doubt) {
    overdue.stuck += std::min(context_.now - last_check, 2 * recheck);
  }
  if (overdue.stuck >= context_.config.abort_after) throw Fatal(frozen_report(request, context_.config.abort_after));
  set_alarm(request, context_.now + recheck);
}

void Watchdog::on_alarm_behind_predecessors(Request& request) {
  if (context_.now >= deadline_of(request)) request.expedite(Urgency::overdue);
  if (context_.now >= report_time_of(request)) {
    const Standing standing = request.gating.behind != nullptr ? Standing::behind : Standing::follows_operation;
    reports_.write(request, std::array{Answer{request.channel->rank, standing}});
  }
  watch_predecessors(request);
}

void Watchdog::inquire(Request& request) {
  notice_lateness(request);
  const Time last_answer = context_.now + report_wait;
  const Time deadline = deadline_of(request);
  // Only a report or a timeout needs to hear from all the ranks.
  const bool early = last_answer < std::min(deadline, report_time_of(request));
  const bool few = request.as_running() != nullptr && request.channel->size() > 3 && early;
  const bool ends_on_time = is_receive(request.kind()) && can_be_given_up(request);
  set_alarm(request, ends_on_time ? std::min(last_answer, deadline) : last_answer);
  const Inquiries::Query& query = inquiries_.open(request, few ? Inquiry::Scope::neighbours : Inquiry::Scope::all);
  if (query.complete()) take_answers(query);
}

const Request* Watchdog::some_wait() {
  Alarms& waiting = reported_.empty() ? alarms_ : reported_;
  if (!waiting.empty()) return &Request::of(*waiting.begin());
  return new_.empty() ? nullptr : &Request::of(new_.front());
}

/// All have come. A receive that asked ahead keeps them until its deadline, for which its alarm is set.
void Watchdog::take_answers(const Inquiries::Query& query) {
  Request& request = *query.state.request;
  const bool asked_ahead = query.asked >= last_inquiry_time_of(request) && context_.now < deadline_of(request);
  if (!asked_ahead) conclude(request);
}

/// Ends the request's inquiry, and then gives the request up or reports it, if the time for that has come.
void Watchdog::conclude(Request& request) {
  const Inquiry::Scope scope = inquiries_.find(request)->state.scope;
  const std::vector<Answer> answers = inquiries_.close(request);
  if (scope == Inquiry::Scope::neighbours) return set_next_alarm(request);
  if (context_.now >= deadline_of(request) && can_be_given_up(request)) {
    if (request.gating.urgency == Urgency::unwound) return give_up(request, unwound(request));
    const std::string text = stall_report(request, request.timer.timeout, true, answers, context_, channels_);
    return give_up(request, {Errc::timeout, text});
  }
  if (context_.now >= report_time_of(request)) reports_.write(request, answers);
  set_next_alarm(request);
}

void Watchdog::give_up(Request& request, Failure failure) {
  notice_lateness(request);
  set_alarm(request, context_.now + recheck);  // In case it turns out to be too far along.
  if (const CollectiveRequest* collective = request.as_running()) {
    agreement_.give_up(request.channel_state(), collective->sequence, std::move(failure));
  } else if (request.kind() == Kind::send) {
    recalls_.give_up(*request.as_message(), failure);
  } else if (is_receive(request.kind()) && !keeps_its_place(*request.as_message())) {
    // Later receives may have gone ahead of it, so its message cannot go back, and the send fails too.
    lifecycle_.fail(request, std::move(failure));
  } else {
    lifecycle_.time_out(request, std::move(failure));
  }
}

}  // namespace towline
