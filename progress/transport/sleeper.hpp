#pragma once

#include <optional>

#include "progress/base/threads.hpp"

namespace towline {

/// How a progress thread sleeps: on the process's doorbell, unless a transport that can wake it too has a better way.
class Sleeper {
 public:
  Sleeper() = default;
  Sleeper(const Sleeper&) = delete;
  Sleeper& operator=(const Sleeper&) = delete;
  virtual ~Sleeper() = default;

  /// How long the transport needs no poll, unless it wakes the thread. Nothing, if it cannot wake it.
  [[nodiscard]] virtual std::optional<Time> quiet_for() const { return std::nullopt; }
  /// Comes before the thread's last look for work.
  virtual void mark_doorbell() {
    marked_bell_ = &doorbell();
    mark_ = marked_bell_->mark();
  }
  /// Unlike the others, this is called without the engine's lock.
  virtual void sleep(Time span) { marked_bell_->wait(mark_, span); }

 private:
  Doorbell* marked_bell_ = nullptr;
  std::uint32_t mark_ = 0;
};

}  // namespace towline
