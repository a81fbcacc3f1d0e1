#pragma once

#include <memory>
#include <string>

#include "progress/base/time.hpp"

namespace towline {

/// Appends events to the JSON array in a file, on a thread of its own. All ranks write to one file, under a lock, and
/// leave it whole each time, so it can be read however the job ends. One thread at a time may use it.
class TraceFile {
 public:
  /// Settles which file `path` means, and empties it unless this job has written to it. Throws `std::system_error`.
  static void prepare(const std::string& path);

  /// Throws `std::system_error` if it gets no thread.
  explicit TraceFile(const std::string& path);
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  /// Gives up what is not yet being written.
  ~TraceFile();

  /// Takes events, each after a comma, and never waits for the file. It drops them, and returns false, if too many
  /// wait.
  bool append(const std::string& events);
  /// Whether the thread is done with all of them within `limit`.
  bool wait(Time limit);
  /// Why nothing more can be written, or else empty.
  [[nodiscard]] std::string error() const;

 private:
  struct Writer;
  std::shared_ptr<Writer> writer_;  ///< Shared with the thread, which a file system may block for ever.
};

}  // namespace towline
