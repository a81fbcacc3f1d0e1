#include "progress/reporting/trace.hpp"

#include <system_error>

#include "progress/base/json.hpp"
#include "progress/request/report.hpp"

namespace towline {
namespace {

constexpr std::size_t most_buffered_bytes = 1 << 20;

}  // namespace

void Trace::prepare(const std::string& path) {
  try {
    if (!path.empty()) TraceFile::prepare(path);
  } catch (const std::system_error& error) {
    throw Error(Errc::invalid_argument, "TOWLINE_TRACE: cannot write " + quote(path) + ": " + error.code().message());
  }
}

Trace::Trace(std::string path, int rank, const Log& log) : path_(std::move(path)), rank_(rank), log_(log) {
  if (path_.empty()) return;
  try {
    file_.emplace(path_);
  } catch (const std::system_error& error) {
    stop(std::string("no thread could be started for it: ") + error.what());
    return;
  }
  const Json arguments{{"name", fmt::format("rank {}", rank)}};
  buffer_ = ",\n" + to_line({{"ph", "M"}, {"name", "process_name"}, {"pid", rank}, {"args", arguments}});
}

/// The frame has no users' text, and is not a `Json` value, whose doubles would round the time to a quarter of a µs.
void Trace::event(char phase, std::string_view name, Time moment, std::string_view arguments) {
  fmt::format_to(
      std::back_inserter(buffer_),
      ",\n"
      R"({{"ph":"{}","name":"{}","cat":"towline","pid":{},"tid":0,"id2":{{"local":"{:#x}"}},"ts":{}.{:03},"args":{}}})",
      phase, name, rank_, records_, moment.count() / 1000, moment.count() % 1000, arguments);
}

void Trace::record(const Request& request, std::string_view outcome) {
  if (!enabled()) return;
  ++records_;
  const Time end = wall_now();
  const std::string_view label = std::string_view(request.text).substr(0, request.signature.label_bytes);
  const std::string_view name = name_of(request.kind());
  const PhaseTimes entered = request.phase_times ? *request.phase_times : PhaseTimes{};
  Json arguments;
  arguments["channel"] = request.channel->name;
  arguments["call"] = describe(request.signature, request.text);
  arguments["label"] = label;
  arguments["outcome"] = outcome;
  event('b', name, entered[0], to_line(arguments));
  for (std::size_t phase = 0; phase < entered.size();) {
    std::size_t next = phase + 1;
    while (next < entered.size() && entered.at(next) == Time{}) ++next;
    const std::string_view phase_name = name_of(static_cast<Phase>(phase));
    event('b', phase_name, entered.at(phase));
    event('e', phase_name, next < entered.size() ? entered.at(next) : end);
    phase = next;
  }
  event('e', name, end);
  if (buffer_.size() >= most_buffered_bytes) hand_over();
}

void Trace::record_end(const Request& request) {
  urgent_ |= request.draining();
  record(request, outcome_of(request));
}

void Trace::hand_over() {
  if (!file_) return;
  if (!file_->append(buffer_) && !std::exchange(has_gaps_, true))
    log_.write(LogLevel::warning, "the trace has gaps from here, as " + quote(path_) + " is locked or too slow");
  buffer_.clear();
  urgent_ = false;
  if (const std::string error = file_->error(); !error.empty()) stop(error);
}

void Trace::finish(Time patience) {
  hand_over();
  if (!file_) return;
  if (!file_->wait(patience)) return stop("it has been locked, or has not answered, for " + seconds(patience));
  if (const std::string error = file_->error(); !error.empty()) stop(error);
}

void Trace::stop(std::string_view reason) {
  log_.write(LogLevel::warning, fmt::format("the trace stops here, as {} cannot be written: {}", quote(path_), reason));
  file_.reset();
}

}  // namespace towline
