#pragma once

#include "progress/reporting/survey.hpp"
#include "progress/reporting/trace.hpp"
#include "progress/status/diagnosis.hpp"

namespace towline {

/// Writes the warning about an operation that is late, but only so many in a row.
class LateReports {
 public:
  LateReports(const Context& context, const Channels& channels, Survey& survey, Trace& trace)
      : context_(context), channels_(channels), survey_(survey), trace_(trace) {}

  void write(Request& request, std::span<const Answer> answers) {
    request.timer.lateness = Timer::Lateness::reported;
    trace_.record(request, "late");
    const Log& log = context_.log;
    if (context_.now - burst_start_ >= std::max<Time>(context_.config.report_after, std::chrono::seconds(1))) {
      burst_start_ = context_.now;
      reports_in_burst_ = 0;
    }
    if (++reports_in_burst_ == reports_per_burst + 1)
      log.write(LogLevel::warning, "more operations are late; Runtime::pending() lists them all");
    if (reports_in_burst_ > reports_per_burst) return;

    std::string text = stall_report(request, context_.now - request.timer.start, false, answers, context_, channels_);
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

 private:
  static constexpr int reports_per_burst = 10;

  const Context& context_;
  const Channels& channels_;
  Survey& survey_;
  Trace& trace_;
  Time burst_start_{};
  int reports_in_burst_ = 0;
};

}  // namespace towline
