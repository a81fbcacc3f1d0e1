#pragma once

#include <map>

#include <boost/intrusive/set.hpp>

#include "progress/outcomes/agreement.hpp"
#include "progress/outcomes/recalls.hpp"
#include "progress/reporting/inquiries.hpp"
#include "progress/reporting/survey.hpp"
#include "progress/reporting/trace.hpp"

namespace towline {

/// Keeps the time of every operation that can be late. It reports one after an inquiry, and gives it up at its timeout:
/// a receive by itself, a send by a recall, and a collective by agreement.
///
/// One that ought to end, and cannot without its peers, needs their word for as long as that lasts.
class Watchdog {
 public:
  Watchdog(const Context& context, Lifecycle& lifecycle, const PointToPoint& point_to_point, Liveness& liveness,
           Inquiries& inquiries, Recalls& recalls, Agreement& agreement, Survey& survey, Trace& trace)
      : context_(context),
        lifecycle_(lifecycle),
        point_to_point_(point_to_point),
        liveness_(liveness),
        inquiries_(inquiries),
        recalls_(recalls),
        agreement_(agreement),
        survey_(survey),
        trace_(trace) {}

  void watch(Request& request);
  /// For a receive that has met a message, or lost it again. Even a listener can be late while it has one.
  void watch_again(Request& request);
  /// For a request that has failed, and may have transfers that still use its buffers.
  void watch_failing(Request& request);
  /// For a request that waits only for the operations before it.
  void watch_trailing(Request& request);
  /// Its `urgency` has risen.
  void hurry(Request& request);
  void forget(Request& request) {
    request.young_hook.unlink();
    request.alarm_hook.unlink();
    if (request.lateness != Request::Lateness::unnoticed) forget_late(request);
  }
  /// Throws `Fatal` if MPI or a GPU keeps a failed request's buffers.
  void poll();
  /// When `poll` next has something to do.
  [[nodiscard]] Time next_alarm() const {
    return std::min(young_.empty() ? never : young_.front().start + youth_,
                    alarms_.empty() ? never : alarms_.begin()->alarm);
  }
  /// Takes a question or an answer.
  void handle(int peer, const Envelope& envelope);

 private:
  /// Of a request that ought to end, and waits for its peers.
  struct Vigil {
    Liveness::Needs needs;
    Time checked{};
    Time stuck{};  ///< How long nothing of it has moved, though no peer was in doubt.
  };
  struct ByAlarm {
    bool operator()(const Request& a, const Request& b) const { return a.alarm < b.alarm; }
  };
  using Alarms = boost::intrusive::multiset<
      Request, boost::intrusive::member_hook<Request, decltype(Request::alarm_hook), &Request::alarm_hook>,
      boost::intrusive::compare<ByAlarm>, boost::intrusive::constant_time_size<false>>;

  [[nodiscard]] Time turn_after(const Request& request, Time since, Time wait) const;
  [[nodiscard]] Time deadline_of(const Request& request) const;
  [[nodiscard]] Time last_inquiry_time_of(const Request& request) const;
  [[nodiscard]] Time report_time_of(const Request& request) const;
  [[nodiscard]] bool can_be_given_up(const Request& request) const;
  void forget_late(Request& request);
  void set_alarm(Request& request, Time moment);
  void set_next_alarm(Request& request);
  Vigil& keep_vigil(Request& request);
  void ring(Request& request);
  void ring_failing(Request& request);
  void ring_trailing(Request& request);
  void inquire(Request& request);
  void take_answers(const Inquiry& inquiry);
  void conclude(Request& request);
  void give_up(Request& request, Failure failure);
  void report(Request& request, std::span<const Answer> answers);

  const Context& context_;
  Lifecycle& lifecycle_;
  const PointToPoint& point_to_point_;
  Liveness& liveness_;
  Inquiries& inquiries_;
  Recalls& recalls_;
  Agreement& agreement_;
  Survey& survey_;
  Trace& trace_;
  /// Most requests are done before they leave this list, which costs far less than an alarm.
  List<Request, &Request::young_hook> young_;
  const Time youth_ = std::min<Time>(std::chrono::milliseconds(20), context_.config.report_after);
  Alarms alarms_;
  Alarms reported_;  ///< Those with no alarm to come, kept to tell a peer what this rank is waiting for.
  std::map<std::uint64_t, Vigil> vigils_;  ///< By the request's serial number.
  Time burst_start_{};
  int reports_in_burst_ = 0;
};

}  // namespace towline
