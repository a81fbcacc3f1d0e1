#include "runtime/futures/unread_errors.hpp"

#include <mutex>
#include <optional>
#include <vector>

#include <towline/error.hpp>

#include "progress/base/forks.hpp"
#include "progress/base/text.hpp"
#include "progress/base/utf8.hpp"

namespace towline {
namespace {

constexpr int warnings_per_period = 5;
constexpr Time warning_period = std::chrono::seconds(30);

struct UnreadErrors {
  std::mutex mutex;
  std::vector<const Log*> logs;
  Time period_end{};
  int in_period = 0;
  std::string last;
};

std::optional<std::string> text_worth_a_warning(const std::exception_ptr& error) {
  constexpr std::size_t most_bytes = 2048;
  try {
    std::rethrow_exception(error);
  } catch (const Error& own) {
    if (own.code() == Errc::cancelled || own.code() == Errc::shutdown) return std::nullopt;
    return std::string(head_of(own.what(), most_bytes));
  } catch (const std::exception& foreign) {
    return quote(head_of(foreign.what(), most_bytes));
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

}  // namespace

UnreadErrorLog::UnreadErrorLog(const Log& log) : log_(log) {
  auto& unread = of_this_process<UnreadErrors>();
  const std::lock_guard lock(unread.mutex);
  if (unread.logs.empty()) unread.period_end = {};
  unread.logs.push_back(&log);
}

UnreadErrorLog::~UnreadErrorLog() {
  auto& unread = of_this_process<UnreadErrors>();
  const std::lock_guard lock(unread.mutex);
  std::erase(unread.logs, &log_);
}

void warn_of_unread(const std::exception_ptr& error) {
  const std::optional<std::string> text = text_worth_a_warning(error);
  if (!text) return;
  auto& unread = of_this_process<UnreadErrors>();
  const std::lock_guard lock(unread.mutex);
  if (unread.logs.empty()) return;
  if (const Time now = steady_now(); now >= unread.period_end) {
    unread.period_end = now + warning_period;
    unread.in_period = 0;
    unread.last.clear();
  }
  if (unread.in_period > warnings_per_period || std::exchange(unread.last, *text) == *text) return;
  const Log& log = *unread.logs.back();
  if (++unread.in_period <= warnings_per_period)
    return log.write(LogLevel::warning, "nobody read this error: " + *text);
  log.write(LogLevel::warning,
            "more errors are not being read; up to " + seconds(warning_period) + " of them are not logged");
}

}  // namespace towline
