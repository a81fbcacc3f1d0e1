#include "progress/supervision/watchdog.hpp"
#include "progress/status/diagnosis.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;
using Lateness = Request::Lateness;

/// A collective is asked about this early, to find the mismatches in which neither side sends to the other.
constexpr Time first_question = 1s;
constexpr int questions_per_query = 256;
constexpr int reports_per_burst = 10;

bool can_be_late(const Request& request) { return !request.listens || request.gated() || request.open > 0; }

/// Whether it can only go on, whatever its timeout.
bool is_committed(const Request& request) {
  return request.committed() || (request.run != nullptr && request.sequence < request.channel_state().committed_until);
}

}  // namespace

/// A report or a timeout asks every rank. In a large channel they therefore take turns, a level of its tree at a time,
/// and the first to speak does so for all.
Time Watchdog::turn_after(const Request& request, Time wait) const {
  const Channel& channel = *request.channel;
  const Time moment = later(request.start, wait);
  if (request.run == nullptr || !context_.tree.is_large(channel.size())) return moment;
  return later(moment, context_.tree.depth(channel.rank) * std::min(wait / 8, 2 * answer_wait));
}

Time Watchdog::report_time_of(const Request& request) const {
  return request.lateness != Lateness::reported ? turn_after(request, context_.config.report_after) : never;
}

void Watchdog::watch(Request& request) {
  const bool as_good_as_over = request.draining() || (request.committed() && request.open == 0);
  if (as_good_as_over || !can_be_late(request)) return;
  request.start == context_.now&& request.timeout >= youth_ && !request.alarm_hook.is_linked()
      ? young_.push_back(request)
      : set_next_alarm(request);
}

void Watchdog::watch_again(Request& request) {
  if (awaits_last_push(request)) {
    forget(request);
    return set_alarm(request, std::min(deadline_of(request), context_.now + answer_wait));
  }
  if (request.young_hook.is_linked()) return;
  if (request.posted() && !inquiries_.contains(request.serial)) return watch(request);
  if (request.alarm_hook.is_linked() || request.draining() || request.lateness == Lateness::reported) return;
  set_alarm(request, later(context_.now, context_.config.report_after));
}

void Watchdog::watch_failing(Request& request) {
  forget(request);
  if (request.open > 0) set_alarm(request, later(context_.now, context_.config.abort_after));
}

void Watchdog::forget(Request& request) {
  request.young_hook.unlink();
  request.alarm_hook.unlink();
  if (request.lateness != Lateness::unnoticed) inquiries_.erase(request.serial);
}

void Watchdog::set_alarm(Request& request, Time moment) {
  request.alarm_hook.unlink();
  request.alarm = moment;
  Alarms& alarms = moment != never ? alarms_ : reported_;
  alarms.insert(alarms.end(), request);
}

void Watchdog::set_next_alarm(Request& request) {
  Time next = std::min(deadline_of(request), report_time_of(request));
  if (request.lateness == Lateness::unnoticed && request.run != nullptr)
    next = std::min(next, request.start + first_question);
  set_alarm(request, next);
}

void Watchdog::poll() {
  while (!young_.empty() && context_.now - young_.front().start >= youth_) set_next_alarm(take_front(young_));
  for (int rung = 0; rung < 256 && !alarms_.empty() && alarms_.begin()->alarm <= context_.now; ++rung) {
    ring(*alarms_.begin());
  }
}

void Watchdog::ring(Request& request) {
  const Time waited = context_.now - request.start;
  if (request.draining() && request.open > 0) throw Fatal(frozen_report(request, context_.config.abort_after));
  if (awaits_last_push(request)) {
    if (context_.now >= deadline_of(request)) return void(lifecycle_.fail(request, *request.channel_state().verdict));
    if (peers_.heard_since(request.transfer.peer, context_.now - answer_wait)) return watch_again(request);
    forget(request);
    return point_to_point_.pass_over(request);
  }
  if (const auto found = inquiries_.find(request.serial); found != inquiries_.end()) {
    if (context_.now - found->second.asked >= answer_wait) return conclude(request);
    inquiries_.erase(found);  // A send's time ran out during an earlier inquiry.
  }
  if (request.draining() || !can_be_late(request)) return forget(request);

  // Only a channel's oldest collective speaks for it. The others look again, ever less often.
  const bool behind = request.run != nullptr && request.sequence > request.channel_state().succeeded;
  if (behind && context_.now < deadline_of(request)) {
    return set_alarm(request, std::min(deadline_of(request), context_.now + std::max(waited, first_question)));
  }
  inquire(request);
}

void Watchdog::inquire(Request& request) {
  const Channel& channel = *request.channel;
  request.lateness = std::max(request.lateness, Lateness::asked_about);
  const bool sends = request.kind() == Kind::send;
  const bool recalls = sends && context_.now >= deadline_of(request);
  set_alarm(request, std::min(context_.now + answer_wait, sends && !recalls ? deadline_of(request) : never));
  Inquiry& inquiry = inquiries_[request.serial] = {&request, context_.now, {}, 0, recalls};
  const auto ask = [&](int rank) {
    inquiry.answers.push_back({rank});
    ++inquiry.missing;
    Questions& questions = questions_[channel.world_rank(rank)];
    if (recalls) return put_question(channel.world_rank(rank), questions, inquiry, inquiry.answers.size() - 1);
    questions.queued.push_back({request.serial, inquiry.answers.size() - 1});
    send_query(channel.world_rank(rank), questions);
  };

  if (request.run != nullptr) {
    // If any two ranks differ, so do two neighbours. Only a report or a timeout needs to hear from all.
    inquiry.neighbours_only =
        channel.size() > 3 && context_.now + answer_wait < std::min(deadline_of(request), report_time_of(request));
    for (int rank = 0; rank < channel.size(); ++rank) {
      const int distance = std::abs(rank - channel.rank);
      if (inquiry.neighbours_only && distance > 1 && distance < channel.size() - 1) continue;
      if (rank == channel.rank) {
        inquiry.answers.push_back({rank, standing_of(request)});
      } else {
        ask(rank);
      }
    }
  } else {
    if (request.gated()) inquiry.answers.push_back({channel.rank, standing_of(request)});
    const int rank = request.transfer.held != nullptr ? request.message.status.source : request.signature.rank;
    if (request.kind() != Kind::mpi_call && rank != any_source && (recalls || !request.gated())) ask(rank);
  }
  if (inquiry.missing == 0) conclude(request);
}

void Watchdog::send_query(int peer, Questions& questions) {
  for (; questions.open < questions_per_query && !questions.queued.empty(); questions.queued.pop_front()) {
    const auto [serial, index] = questions.queued.front();
    const auto found = inquiries_.find(serial);
    if (found != inquiries_.end() && !found->second.recalls) put_question(peer, questions, found->second, index);
  }
}

void Watchdog::put_question(int peer, Questions& questions, const Inquiry& inquiry, std::size_t index) {
  const Request& request = *inquiry.request;
  Envelope question = addressed(Verb::question, request);
  const HeldMessage* matched = request.transfer.held;
  if (!question.header.collective)
    question.header.place = matched != nullptr ? matched->envelope.header.id : request.transfer.id;
  question.header.detail = question.header.collective ? !inquiry.neighbours_only : matched != nullptr;
  question.header.id = request.serial;
  question.header.bytes = index;
  question.header.revocable = inquiry.recalls;
  outbox_.post(peer, question);
  ++questions.open;
}

void Watchdog::handle(int peer, const Envelope& envelope) {
  if (envelope.header.verb == Verb::question) return answer(peer, envelope);
  Questions& questions = questions_[peer];
  --questions.open;
  note_answer(peer, envelope);
  if (questions.open == 0) send_query(peer, questions);
}

void Watchdog::answer(int peer, const Envelope& question) {
  const Header& header = question.header;
  Standing standing = peers_.leaving ? Standing::leaving : Standing::absent;
  std::string note;
  if (!header.collective && header.detail != 0) {
    const Transfer* send = sender_.find(header.place);
    standing = send != nullptr ? standing_of(*send->request) : Standing::running;
  } else if (!header.collective) {
    HeldMessage* held = held_messages_.find(peer, header.place);
    if (held != nullptr && held->taker != nullptr) standing = standing_of(*held->taker->request);
    if (held != nullptr && header.revocable) point_to_point_.recall(*held);
  } else if (Request* mine = collectives_.find(header.channel, header.place)) {
    standing = collectives_.agrees(*mine, question) ? standing_of(*mine) : Standing::different;
    if (standing == Standing::different) note = describe(mine->signature, mine->text);
    // A rank whose turn came first reports it.
    const Channel& channel = *mine->channel;
    if (header.detail != 0 && header.source < channel.rank && context_.tree.is_large(channel.size()))
      mine->lateness = Lateness::reported;
  } else if (header.place < channels_[header.channel].next_sequence) {
    standing = Standing::running;
  }
  // A rank that waits elsewhere, perhaps on a misspelt channel, says where.
  if (standing == Standing::absent && peer != context_.rank) {
    const Alarms& waiting = reported_.empty() ? alarms_ : reported_;
    if (!waiting.empty() || !young_.empty()) note = title(waiting.empty() ? young_.front() : *waiting.begin());
  }
  const auto detail = static_cast<std::uint8_t>(standing);
  outbox_.post(peer, {.header = {.verb = Verb::answer,
                                 .detail = detail,
                                 .revocable = header.revocable,
                                 .id = header.id,
                                 .bytes = header.bytes},
                      .text = note});
}

void Watchdog::note_answer(int peer, const Envelope& envelope) {
  const auto found = inquiries_.find(envelope.header.id);
  if (found == inquiries_.end()) return;
  Inquiry& inquiry = found->second;
  Request& request = *inquiry.request;
  if (envelope.header.bytes >= inquiry.answers.size() || envelope.header.revocable != inquiry.recalls) return;
  Answer& answer = inquiry.answers[envelope.header.bytes];
  if (request.channel->world_rank(answer.rank) != peer || answer.standing != Standing::silent) return;

  answer = {answer.rank, static_cast<Standing>(envelope.header.detail), std::string(envelope.text)};
  // Its message may have come since it asked.
  if (request.transfer.held != nullptr && answer.standing == Standing::absent)
    answer = {answer.rank, Standing::running};
  // A mismatch is on its way, and says more than a timeout would.
  if (answer.standing != Standing::different && --inquiry.missing == 0) conclude(request);
}

void Watchdog::conclude(Request& request) {
  Inquiry inquiry = std::move(inquiries_.extract(request.serial).mapped());
  if (inquiry.neighbours_only) return set_next_alarm(request);
  for (Answer& answer : inquiry.answers) {
    const bool heard = peers_.heard_since(request.channel->world_rank(answer.rank), inquiry.asked);
    if (answer.standing == Standing::silent && heard) answer.standing = Standing::unasked;
  }

  const bool overdue = context_.now >= deadline_of(request);
  if (overdue && !is_committed(request)) return time_out(request, inquiry);
  if (context_.now >= report_time_of(request)) {
    request.lateness = Lateness::reported;
    report(request, inquiry);
    trace_.record(request, "late");
  }
  if (!overdue) return set_next_alarm(request);

  // It may take as long as it needs, so long as its peers answer.
  for (const Answer& answer : inquiry.answers) {
    const Time heard = std::max(peers_.last_heard[request.channel->world_rank(answer.rank)], deadline_of(request));
    if (answer.standing != Standing::silent || context_.now - heard < context_.config.abort_after) continue;
    throw Fatal(stall_report(request, request.timeout, true, inquiry.answers, context_.processes) +
                "\nIt was too far along to be given up, and has not ended " +
                seconds(context_.now - deadline_of(request)) + " later.");
  }
  set_alarm(request, context_.now + answer_wait);
}

void Watchdog::time_out(Request& request, const Inquiry& inquiry) {
  const bool backlogged = !inquiry.answers.empty() && inquiry.answers.back().standing == Standing::unasked;
  if (request.kind() == Kind::send && (!inquiry.recalls || backlogged)) return inquire(request);
  Failure failure{Errc::timeout, stall_report(request, request.timeout, true, inquiry.answers, context_.processes)};
  if (request.run == nullptr) return lifecycle_.time_out(request, std::move(failure));
  std::vector<int> silent;
  for (const Answer& answer : inquiry.answers) {
    if (answer.standing == Standing::silent) silent.push_back(request.channel->world_rank(answer.rank));
  }
  set_alarm(request, context_.now + answer_wait);  // In case it turns out to be committed.
  agreement_.give_up(request.channel_state(), request.sequence, std::move(failure), silent);
}

void Watchdog::report(const Request& request, const Inquiry& inquiry) {
  const Log& log = context_.log;
  if (context_.now - burst_start_ >= std::max<Time>(context_.config.report_after, 1s)) {
    burst_start_ = context_.now;
    reports_in_burst_ = 0;
  }
  if (++reports_in_burst_ == reports_per_burst + 1)
    log.write(LogLevel::warning, "more operations are late; Runtime::pending() lists them all");
  if (reports_in_burst_ > reports_per_burst) return;

  std::string text = stall_report(request, context_.now - request.start, false, inquiry.answers, context_.processes);
  // If a culprit is itself waiting, the status has the rest. In a large job, not every rank may ask all the others.
  const bool goes_deeper =
      std::ranges::any_of(inquiry.answers, [](const Answer& answer) { return !answer.note.empty(); });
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
