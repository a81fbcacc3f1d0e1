#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "progress/base/log.hpp"
#include "progress/base/process_id.hpp"
#include "progress/reporting/trace_file.hpp"
#include "progress/reporting/trace_lanes.hpp"
#include "progress/request/request.hpp"

namespace towline {

/// Writes a timeline in the JSON format that Perfetto opens. Only `flush` and the destructor wait for the file, and
/// they are for an engine that has stopped.
class Trace {
 public:
  /// Empties the file, unless this job has written to it. A rank calls it before it starts a runtime.
  static void prepare(const std::string& path);

  /// With an empty path it does nothing.
  Trace(std::string path, int rank, const Log& log, std::span<const ProcessId> processes = {});
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace() { finish(std::chrono::seconds(5)); }

  [[nodiscard]] bool enabled() const { return file_.has_value(); }
  /// Adds the request's life up to now.
  void record(const Request& request, std::string_view outcome);
  /// The same for a request that is about to complete. A failure is handed over by the next `poll`, whatever the time.
  void record_end(const Request& request);
  void poll(Time engine_now) {
    if (buffer_.empty() || (!urgent_ && engine_now - handed_over_at_ < std::chrono::milliseconds(200))) return;
    handed_over_at_ = engine_now;
    hand_over();
  }
  [[nodiscard]] bool idle() const { return buffer_.empty(); }
  /// For a job that is about to end in failure. The lock's holder may be the frozen rank, so it is less patient.
  void flush() { finish(std::chrono::seconds(2)); }

 private:
  void hand_over();
  /// Waits until all is written, and ends the trace if that takes too long.
  void finish(Time patience);
  void stop(std::string_view reason);
  /// `fields` are the event's others, as JSON.
  void event(char phase, int lane, Time moment, std::string_view fields);
  void slice(int lane, const std::string& name, Time start, Time end, std::string_view arguments = "{}");
  void phases(int lane, const PhaseTimes& entered, Time end);
  void arrow(int lane, const MessageRequest& message, Time start, Time end);

  std::string path_;
  int rank_;
  const Log& log_;
  std::optional<TraceFile> file_;
  std::string buffer_;
  std::span<const ProcessId> processes_;
  Time origin_;  ///< On the wall clock.
  TraceLanes lanes_;
  Time handed_over_at_{};
  bool urgent_ = false;
  bool has_gaps_ = false;
};

}  // namespace towline
