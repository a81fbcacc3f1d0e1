#include "progress/base/log.hpp"

#include <algorithm>
#include <array>
#include <mutex>
#include <string>

#include <spdlog/logger.h>
#include <spdlog/sinks/sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <towline/when.hpp>

#include "progress/base/threads.hpp"

namespace towline {
namespace {

constexpr std::array levels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn, spdlog::level::err,
                            spdlog::level::off};

/// Hands entries to the program's sink, which is user code and so must not run on the progress thread, or else to
/// standard error.
class Router final : public spdlog::sinks::sink {
 public:
  Router() { standard_error_.set_pattern("%v"); }

  void log(const spdlog::details::log_msg& entry) override {
    std::unique_lock lock(mutex_);
    if (!sink_) return standard_error_.log(entry);
    detail::Promise<void> promise;
    const Future<void> previous = std::exchange(delivered_, Future<void>(promise.state()));
    const auto level = static_cast<LogLevel>(std::ranges::find(levels, entry.level) - levels.begin());
    auto deliver = [sink = sink_, level, text = std::string(entry.payload.begin(), entry.payload.end()),
                    promise = std::move(promise)]() mutable {
      try {
        (*sink)(level, text);
      } catch (...) {  // There is nowhere to report it, and the later entries must still get their turn.
      }
      promise.set();
    };
    lock.unlock();
    detail::attach(detail::state_of(previous), std::move(deliver), detail::Lane::prompt);
  }
  void flush() override {}
  void set_pattern(const std::string& /*pattern*/) override {}
  void set_formatter(std::unique_ptr<spdlog::formatter> /*formatter*/) override {}

  void set_sink(LogSink sink) {
    auto shared = sink ? std::make_shared<const LogSink>(std::move(sink)) : nullptr;
    const std::lock_guard lock(mutex_);
    sink_.swap(shared);
  }

  void last_words(const spdlog::details::log_msg& entry) {
    log(entry);
    std::unique_lock lock(mutex_);
    if (!sink_) return;
    standard_error_.log(entry);
    const Future<void> delivered = delivered_;
    lock.unlock();
    // The progress thread may not wait for a future, so it polls.
    poll_for(std::chrono::milliseconds(500), [&] { return delivered.ready(); });
  }

 private:
  std::mutex mutex_;
  spdlog::sinks::stderr_sink_st standard_error_;
  std::shared_ptr<const LogSink> sink_;
  Future<void> delivered_ = when_all();  ///< The end of a chain, which keeps the entries in order.
};

/// Never destroyed, since runtimes may log during exit.
const std::shared_ptr<Router>& router() {
  static const auto* const instance = new std::shared_ptr(std::make_shared<Router>());
  return *instance;
}

}  // namespace

void set_log_sink(LogSink sink) { router()->set_sink(std::move(sink)); }

Log::Log(int rank, LogLevel level) : rank_(rank), logger_(std::make_shared<spdlog::logger>("towline", router())) {
  logger_->set_level(levels.at(static_cast<std::size_t>(level)));
}

std::string Log::entry(LogLevel level, std::string_view text) const {
  static constexpr std::array names{"debug", "info", "warning", "error"};
  const std::string prefix = "[towline rank " + std::to_string(rank_) + "] ";
  std::string result = prefix + names.at(static_cast<std::size_t>(level)) + ": ";
  for (const char letter : text) {
    result += letter;
    if (letter == '\n') result += prefix;
  }
  return result;
}

void Log::write(LogLevel level, std::string_view text) const {
  const auto translated = levels.at(static_cast<std::size_t>(level));
  if (logger_->should_log(translated)) logger_->log(translated, spdlog::string_view_t(entry(level, text)));
}

void Log::last_words(std::string_view text) const {
  router()->last_words({"towline", spdlog::level::err, entry(LogLevel::error, text)});
}

}  // namespace towline
