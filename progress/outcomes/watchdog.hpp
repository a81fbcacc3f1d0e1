#pragma once

#include <map>

#include <boost/intrusive/set.hpp>

#include "progress/membership/liveness.hpp"
#include "progress/outcomes/agreement.hpp"
#include "progress/outcomes/recalls.hpp"
#include "progress/reporting/inquiries.hpp"
#include "progress/reporting/late_reports.hpp"

namespace towline {

/// Keeps the time of every operation that can be late. It reports one after an inquiry, and gives it up at its timeout:
/// a receive by itself, a send by a recall, and a collective by agreement.
///
/// An operation that is overdue, and cannot end without its peers, has them among its `Needs` until it does.
class Watchdog : Foundation {
 public:
  Watchdog(const Foundation& foundation, const PointToPoint& point_to_point, const Liveness& liveness,
           Inquiries& inquiries, LateReports& reports, Recalls& recalls, Agreement& agreement)
      : Foundation(foundation),
        point_to_point_(point_to_point),
        liveness_(liveness),
        inquiries_(inquiries),
        reports_(reports),
        recalls_(recalls),
        agreement_(agreement) {}

  void watch(Request& request);
  /// For a receive that has met a message, or lost it again. Even a listener can be late while it has one.
  void watch_again(Request& request);
  /// For a request that has failed, and may have transfers that still use its buffers.
  void watch_failing(Request& request);
  /// For a request that waits only for the operations before it.
  void watch_predecessors(Request& request);
  /// Its `urgency` has risen.
  void expedite(Request& request);
  void forget(Request& request) {
    request.timer.stop();
    if (request.timer.lateness != Timer::Lateness::unnoticed) forget_late(request);
  }
  /// Throws `Fatal` if MPI or a GPU keeps a failed request's buffers.
  void poll();
  /// When `poll` next has something to do.
  [[nodiscard]] Time next_alarm() const {
    return std::min(new_.empty() ? never : new_.front().start + alarm_delay_,
                    alarms_.empty() ? never : alarms_.begin()->alarm);
  }
  void handle(int peer, const wire::QuestionAboutCollective& question) {
    inquiries_.answer(peer, question, some_wait());
  }
  void handle(int peer, const wire::QuestionAboutReceive& question) { inquiries_.answer(peer, question, some_wait()); }
  void handle(int peer, const wire::QuestionAboutSend& question) { inquiries_.answer(peer, question, some_wait()); }
  void handle(int peer, const wire::Answer& answer) {
    if (const Inquiries::Query* complete = inquiries_.take_answer(peer, answer)) take_answers(*complete);
  }

 private:
  /// Of a request that ought to end, and waits for its peers.
  struct Overdue {
    Needs needs;
    Time checked{};
    Time stuck{};  ///< How long nothing of it has moved, though no peer was in doubt.
  };
  struct ByAlarm {
    bool operator()(const Timer& a, const Timer& b) const { return a.alarm < b.alarm; }
  };
  using Alarms =
      boost::intrusive::multiset<Timer,
                                 boost::intrusive::member_hook<Timer, decltype(Timer::alarm_hook), &Timer::alarm_hook>,
                                 boost::intrusive::compare<ByAlarm>, boost::intrusive::constant_time_size<false>>;

  [[nodiscard]] Time turn_after(const Request& request, Time since, Time wait) const;
  [[nodiscard]] Time deadline_of(const Request& request) const;
  [[nodiscard]] Time last_inquiry_time_of(const Request& request) const;
  [[nodiscard]] Time report_time_of(const Request& request) const;
  [[nodiscard]] bool can_be_given_up(const Request& request) const;
  /// One of the operations that this rank has long waited for, or null.
  const Request* some_wait();
  void forget_late(Request& request);
  void set_alarm(Request& request, Time moment);
  void set_next_alarm(Request& request);
  Overdue& need_peers(Request& request);
  void on_alarm(Request& request);
  void on_alarm_while_failing(Request& request);
  void on_alarm_behind_predecessors(Request& request);
  void inquire(Request& request);
  void take_answers(const Inquiries::Query& query);
  void conclude(Request& request);
  void give_up(Request& request, Failure failure);

  const PointToPoint& point_to_point_;
  const Liveness& liveness_;
  Inquiries& inquiries_;
  LateReports& reports_;
  Recalls& recalls_;
  Agreement& agreement_;
  /// Most requests are done before they leave this list, which costs far less than an alarm.
  List<Timer, &Timer::new_hook> new_;
  const Time alarm_delay_ = std::min<Time>(std::chrono::milliseconds(20), context_.config.report_after);
  Alarms alarms_;
  Alarms reported_;  ///< Those with no alarm to come, kept to tell a peer what this rank is waiting for.
  std::map<std::uint64_t, Overdue> overdue_;  ///< By the request's serial number.
};

}  // namespace towline
