#pragma once

#include <exception>

#include "progress/base/log.hpp"

namespace towline {

/// While it lives, errors that nobody has read can go to this log. A future belongs to no runtime, so the newest does.
class UnreadErrorLog {
 public:
  explicit UnreadErrorLog(const Log& log);
  UnreadErrorLog(const UnreadErrorLog&) = delete;
  UnreadErrorLog& operator=(const UnreadErrorLog&) = delete;
  ~UnreadErrorLog();

 private:
  const Log& log_;
};

/// Logs a warning, unless the error is `cancelled` or `shutdown`, repeats the last one, or is one of too many.
void warn_of_unread(const std::exception_ptr& error);

}  // namespace towline
