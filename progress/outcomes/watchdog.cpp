#include "progress/outcomes/watchdog.hpp"

#include "progress/status/diagnosis.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;
using Lateness = Request::Lateness;

/// A collective is asked about this early, to find the mismatches in which neither side sends to the other.
constexpr Time first_question = 1s;
/// How often an operation that is being given up is looked at again.
constexpr Time recheck = 250ms;
constexpr int reports_per_burst = 10;

bool can_be_late(const Request& request) { return !request.listens || request.gated() || request.open > 0; }

void notice_lateness(Request& request) { request.lateness = std::max(request.lateness, Lateness::asked_about); }

/// The world ranks without whose word it cannot end.
std::vector<int> peers_of(const Request& request) {
  if (request.run == nullptr) {
    const Transfer& transfer = request.transfer;
    const bool here_whole = transfer.held != nullptr && transfer.held->eager();
    return transfer.open && !here_whole ? std::vector{transfer.peer} : std::vector<int>();
  }
  if (!request.draining()) return *request.channel->members;
  std::vector<int> peers;
  for (const Transfer& transfer : request.run->transfers) {
    if (transfer.open) peers.push_back(transfer.peer);
  }
  return peers;
}

}  // namespace

/// A report or a timeout asks every rank. In a large channel they therefore take turns, a level of its tree at a time,
/// and the first to speak does so for all.
Time Watchdog::turn_after(const Request& request, Time since, Time wait) const {
  const Channel& channel = *request.channel;
  const Time moment = later(since, wait);
  if (request.run == nullptr || !context_.tree.is_large(channel.size())) return moment;
  return later(moment, context_.tree.depth(channel.rank) * std::min(wait / 8, 2 * report_wait));
}

/// A message's time starts anew whenever a piece of it moves.
Time Watchdog::deadline_of(const Request& request) const {
  if (request.urgency == Urgency::unwound) return request.start;
  return turn_after(request, request.run == nullptr ? std::max(request.start, request.moved) : request.start,
                    request.timeout);
}

/// A receive needs nobody's word to time out, so it asks ahead, and is on time.
Time Watchdog::last_inquiry_time_of(const Request& request) const {
  const Time deadline = deadline_of(request);
  if (deadline == never || !is_receive(request.kind())) return deadline;
  return deadline - std::min(request.timeout / 2, report_wait);
}

Time Watchdog::report_time_of(const Request& request) const {
  if (request.lateness == Lateness::reported) return never;
  return turn_after(request, request.start, context_.config.report_after);
}

bool Watchdog::can_be_given_up(const Request& request) const {
  if (request.run != nullptr) return request.sequence >= request.channel_state().committed_until;
  if (request.committed() || recalls_.is_open(request)) return false;
  if (!is_receive(request.kind()) || point_to_point_.can_step_back(request)) return true;
  // If both ends are ready it will soon end by itself. Otherwise the unwinding could wait for ever.
  return request.urgency == Urgency::unwound && request.transfer.route == Route::undecided;
}

void Watchdog::watch(Request& request) {
  const bool as_good_as_over = request.draining() || (request.committed() && request.open == 0);
  if (as_good_as_over || !can_be_late(request)) return;
  if (request.start == context_.now && request.timeout >= 2 * youth_ && !request.alarm_hook.is_linked()) {
    young_.push_back(request);
  } else {
    set_next_alarm(request);
  }
}

void Watchdog::watch_again(Request& request) {
  if (request.draining()) return;
  if (request.young_hook.is_linked()) return;
  if (request.posted() && !inquiries_.is_open(request)) return watch(request);
  if (request.alarm_hook.is_linked() || request.lateness == Lateness::reported) return;
  set_alarm(request, later(context_.now, context_.config.report_after));
}

void Watchdog::watch_failing(Request& request) {
  request.young_hook.unlink();
  request.alarm_hook.unlink();
  inquiries_.forget(request);
  recalls_.forget(request);
  if (request.open == 0) return forget(request);
  set_alarm(request, context_.now + youth_);
}

void Watchdog::watch_trailing(Request& request) {
  forget(request);
  set_alarm(request,
            std::min(request.urgency == Urgency::none ? deadline_of(request) : never, report_time_of(request)));
}

void Watchdog::hurry(Request& request) {
  if (request.draining() || request.trails || request.state() == RequestState::cancelled) return;
  if (is_point_to_point(request.kind())) {
    request.timeout = std::min(request.timeout, context_.now - request.start);
  } else if (request.urgency != Urgency::unwound) {
    return;
  }
  request.listens = false;
  inquiries_.forget(request);
  set_alarm(request, context_.now);
}

void Watchdog::forget_late(Request& request) {
  inquiries_.forget(request);
  recalls_.forget(request);
  vigils_.erase(request.serial);
}

void Watchdog::set_alarm(Request& request, Time moment) {
  request.young_hook.unlink();
  request.alarm_hook.unlink();
  request.alarm = moment;
  Alarms& alarms = moment != never ? alarms_ : reported_;
  alarms.insert(alarms.end(), request);
}

void Watchdog::set_next_alarm(Request& request) {
  const Time deadline = deadline_of(request);
  const bool can_give_up = can_be_given_up(request);
  Time next = std::min(can_give_up ? last_inquiry_time_of(request) : deadline, report_time_of(request));
  if (request.lateness == Lateness::unnoticed && request.run != nullptr)
    next = std::min(next, request.start + first_question);

  if (context_.now >= deadline && !can_give_up) {
    keep_vigil(request);
    next = std::min(report_time_of(request), context_.now + recheck);
  } else {
    vigils_.erase(request.serial);
  }
  set_alarm(request, next);
}

Watchdog::Vigil& Watchdog::keep_vigil(Request& request) {
  notice_lateness(request);
  Vigil& vigil = vigils_[request.serial];
  std::vector<int> peers = peers_of(request);
  std::ranges::sort(peers);
  std::erase_if(vigil.needs, [&](const auto& need) { return !std::ranges::binary_search(peers, need.first); });
  for (const int peer : peers) vigil.needs.try_emplace(peer, liveness_, peer);
  return vigil;
}

void Watchdog::poll() {
  while (!young_.empty() && context_.now - young_.front().start >= youth_) set_next_alarm(young_.front());
  for (int rung = 0; rung < 256 && !alarms_.empty() && alarms_.begin()->alarm <= context_.now; ++rung) {
    ring(*alarms_.begin());
  }
}

void Watchdog::ring(Request& request) {
  if (request.trails) return ring_trailing(request);
  if (request.draining()) return ring_failing(request);
  if (request.state() == RequestState::cancelled || !can_be_late(request)) return forget(request);
  if (inquiries_.is_open(request)) return conclude(request);

  const bool can_give_up = can_be_given_up(request);
  if (can_give_up && request.urgency == Urgency::unwound) return give_up(request, unwound(request));
  if (can_give_up && context_.now >= last_inquiry_time_of(request)) return inquire(request);

  // Only a channel's oldest collective speaks for it. The others look again, ever less often.
  if (request.run != nullptr && request.sequence > request.channel_state().succeeded) {
    const Time next_look = context_.now + std::max(context_.now - request.start, first_question);
    if (context_.now < deadline_of(request)) return set_alarm(request, std::min(deadline_of(request), next_look));
  }
  const bool first_look = request.run != nullptr && request.lateness == Lateness::unnoticed;
  if (first_look || context_.now >= report_time_of(request)) return inquire(request);
  set_next_alarm(request);
}

/// A peer that keeps its buffers either goes on or is lost. Past that, only MPI or a GPU can be keeping them.
void Watchdog::ring_failing(Request& request) {
  if (request.open == 0) return forget(request);
  Vigil& vigil = keep_vigil(request);
  const bool in_doubt =
      std::ranges::any_of(vigil.needs, [&](const auto& need) { return liveness_.is_in_doubt(need.first); });
  const Time last_check = std::exchange(vigil.checked, context_.now);
  if (last_check == Time{} || request.moved > last_check) {
    vigil.stuck = {};
  } else if (!in_doubt) {
    vigil.stuck += std::min(context_.now - last_check, 2 * recheck);
  }
  if (vigil.stuck >= context_.config.abort_after) throw Fatal(frozen_report(request, context_.config.abort_after));
  set_alarm(request, context_.now + recheck);
}

void Watchdog::ring_trailing(Request& request) {
  if (context_.now >= deadline_of(request)) request.urge(Urgency::overdue);
  if (context_.now >= report_time_of(request)) {
    const Standing standing = request.behind != nullptr ? Standing::behind : Standing::follows_operation;
    report(request, std::array{Answer{request.channel->rank, standing}});
  }
  watch_trailing(request);
}

void Watchdog::inquire(Request& request) {
  notice_lateness(request);
  const Time last_answer = context_.now + report_wait;
  const Time deadline = deadline_of(request);
  // Only a report or a timeout needs to hear from all the ranks.
  const bool early = last_answer < std::min(deadline, report_time_of(request));
  const bool few = request.run != nullptr && request.channel->size() > 3 && early;
  const bool ends_on_time = is_receive(request.kind()) && can_be_given_up(request);
  set_alarm(request, ends_on_time ? std::min(last_answer, deadline) : last_answer);
  const Inquiry& inquiry = inquiries_.open(request, few ? Inquiry::Scope::neighbours : Inquiry::Scope::all);
  if (inquiry.missing == 0) take_answers(inquiry);
}

void Watchdog::handle(int peer, const Envelope& envelope) {
  if (envelope.header.verb == Verb::answer) {
    if (const Inquiry* inquiry = inquiries_.note_answer(peer, envelope)) take_answers(*inquiry);
    return;
  }
  const Alarms& waiting = reported_.empty() ? alarms_ : reported_;
  const Request* youngest = young_.empty() ? nullptr : &young_.front();
  inquiries_.answer(peer, envelope, waiting.empty() ? youngest : &*waiting.begin());
}

/// All have come. A receive that asked ahead keeps them until its deadline, for which its alarm is set.
void Watchdog::take_answers(const Inquiry& inquiry) {
  Request& request = *inquiry.request;
  const bool asked_ahead = inquiry.asked >= last_inquiry_time_of(request) && context_.now < deadline_of(request);
  if (!asked_ahead) conclude(request);
}

void Watchdog::conclude(Request& request) {
  const Inquiry inquiry = inquiries_.close(request);
  if (inquiry.scope == Inquiry::Scope::neighbours) return set_next_alarm(request);
  if (context_.now >= deadline_of(request) && can_be_given_up(request)) {
    if (request.urgency == Urgency::unwound) return give_up(request, unwound(request));
    const std::string text = stall_report(request, request.timeout, true, inquiry.answers, context_.processes);
    return give_up(request, {Errc::timeout, text});
  }
  if (context_.now >= report_time_of(request)) report(request, inquiry.answers);
  set_next_alarm(request);
}

void Watchdog::give_up(Request& request, Failure failure) {
  notice_lateness(request);
  set_alarm(request, context_.now + recheck);  // In case it turns out to be too far along.
  if (request.run != nullptr) {
    agreement_.give_up(request.channel_state(), request.sequence, std::move(failure));
  } else if (request.kind() == Kind::send) {
    recalls_.give_up(request, failure);
  } else if (is_receive(request.kind()) && !keeps_its_place(request)) {
    // Later receives may have gone ahead of it, so its message cannot go back, and the send fails too.
    lifecycle_.fail(request, std::move(failure));
  } else {
    lifecycle_.time_out(request, std::move(failure));
  }
}

void Watchdog::report(Request& request, std::span<const Answer> answers) {
  request.lateness = Lateness::reported;
  trace_.record(request, "late");
  const Log& log = context_.log;
  if (context_.now - burst_start_ >= std::max<Time>(context_.config.report_after, 1s)) {
    burst_start_ = context_.now;
    reports_in_burst_ = 0;
  }
  if (++reports_in_burst_ == reports_per_burst + 1)
    log.write(LogLevel::warning, "more operations are late; Runtime::pending() lists them all");
  if (reports_in_burst_ > reports_per_burst) return;

  std::string text = stall_report(request, context_.now - request.start, false, answers, context_.processes);
  // If a culprit is itself waiting, the status has the rest. In a large job, not every rank may ask all the others.
  const bool goes_deeper = std::ranges::any_of(answers, [](const Answer& answer) { return !answer.note.empty(); });
  if (!goes_deeper || context_.tree.is_large(context_.size)) return log.write(LogLevel::warning, text);
  survey_.ask([this, text, wait = wait_of(request, context_)](std::span<const Reply> replies) {
    const Picture picture = picture_of(context_.processes, replies);
    const std::vector<Blame> chain =
        chain_behind(picture, std::min(first_question, wait.waited / 2), context_.rank, wait);
    const bool says_more = std::ranges::any_of(chain, [](const Blame& blame) { return blame.cause.empty(); });
    context_.log.write(LogLevel::warning,
                       says_more ? text + "\n  The whole chain, in world ranks:" + lines_of(chain, "    ") : text);
  });
}

}  // namespace towline
