#include "progress/reporting/trace.hpp"

#include <system_error>

#include "progress/base/hash.hpp"
#include "progress/base/json.hpp"
#include "progress/request/report.hpp"

namespace towline {
namespace {

constexpr std::size_t most_buffered_bytes = 1 << 20;
/// An arrow binds to the innermost slice, so an operation's slice reaches this far beyond its phases.
constexpr Time margin = std::chrono::nanoseconds(4);

/// Viewers read times as doubles, which would round the time since 1970 to a quarter of a µs. So it counts from the
/// start of the week, which all ranks find alike.
Time start_of_week() { return std::chrono::floor<std::chrono::weeks>(wall_now()); }

std::string microseconds(Time time) { return fmt::format("{}.{:03}", time.count() / 1000, time.count() % 1000); }

}  // namespace

void Trace::prepare(const std::string& path) {
  try {
    if (!path.empty()) TraceFile::prepare(path);
  } catch (const std::system_error& error) {
    throw Error(Errc::invalid_argument, "TOWLINE_TRACE: cannot write " + quote(path) + ": " + error.code().message());
  }
}

Trace::Trace(std::string path, int rank, const Log& log, std::span<const ProcessId> processes)
    : path_(std::move(path)), rank_(rank), log_(log), processes_(processes), origin_(start_of_week()) {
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

void Trace::event(char phase, int lane, Time moment, std::string_view fields) {
  fmt::format_to(std::back_inserter(buffer_),
                 ",\n"
                 R"({{"ph":"{}","cat":"towline","pid":{},"tid":{},"ts":{},{}}})",
                 phase, rank_, lane, microseconds(std::max(moment - origin_, Time{})), fields);
}

void Trace::slice(int lane, const std::string& name, Time start, Time end, std::string_view arguments) {
  event('X', lane, start,
        fmt::format(R"("dur":{},"name":{},"args":{})", microseconds(end - start), to_line(name), arguments));
}

void Trace::phases(int lane, const PhaseTimes& entered, Time end) {
  Time start = entered[0];
  for (std::size_t phase = 0; phase < entered.size();) {
    std::size_t next = phase + 1;
    while (next < entered.size() && entered.at(next) == Time{}) ++next;
    const Time until = next < entered.size() ? std::clamp(entered.at(next), start, end) : end;
    slice(lane, name_of(static_cast<Phase>(phase)), start, until);
    start = until;
    phase = next;
  }
}

/// It leads from the start of a send to the end of its receive.
void Trace::arrow(int lane, const MessageRequest& message, Time start, Time end) {
  const bool sends = message.kind() == Kind::send;
  const int sender = sends ? rank_ : message.transfer.peer;
  const std::uint32_t number = sends ? static_cast<std::uint32_t>(message.serial) : message.number;
  const int process = sender < std::ssize(processes_) ? processes_[sender].pid : 0;
  const std::uint64_t id = mix(mix(mix(message.channel->id, process), sender), number);
  event(sends ? 's' : 'f', lane, sends ? start : end, fmt::format(R"("name":"message","id":"{:#x}","bp":"e")", id));
}

void Trace::record(const Request& request, std::string_view outcome) {
  if (!enabled()) return;
  const PhaseTimes entered = request.phase_times ? *request.phase_times : PhaseTimes{wall_now()};
  const Time end = std::max(wall_now(), entered[0]);
  const auto [lane, is_new] = lanes_.take(request.channel->id, entered[0] - margin, end + margin);
  if (is_new) {
    const Json name{{"name", request.channel->name}};
    buffer_ += ",\n" + to_line({{"ph", "M"}, {"name", "thread_name"}, {"pid", rank_}, {"tid", lane}, {"args", name}});
  }

  const std::string label = request.text.substr(0, request.signature.label_bytes);
  Json arguments;
  arguments["channel"] = request.channel->name;
  arguments["call"] = describe(request.signature, request.text);
  arguments["label"] = label;
  arguments["outcome"] = outcome;
  slice(lane, label.empty() ? std::string(name_of(request.kind())) : label, entered[0] - margin, end + margin,
        to_line(arguments));
  phases(lane, entered, end);
  if (const MessageRequest* message = request.as_message(); message != nullptr && outcome == "succeeded")
    arrow(lane, *message, entered[0] - margin / 2, end + margin / 2);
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
