#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <climits>
#include <span>

#include "progress/base/forks.hpp"
#include "progress/base/time.hpp"

namespace towline::tcp {

/// For `poll` and `epoll_wait`, rounded up.
inline int milliseconds_of(Time span) {
  if (span == never) return -1;
  const Time bounded = std::clamp<Time>(span, Time{}, std::chrono::hours(1));
  return static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(bounded).count());
}

/// A set of descriptors to watch. Every member throws `std::system_error`.
class Epoll {
 public:
  /// `owner` comes back with the descriptor's events.
  void add(int descriptor, std::uint32_t events, void* owner) { control(EPOLL_CTL_ADD, descriptor, events, owner); }
  void change(int descriptor, std::uint32_t events, void* owner) { control(EPOLL_CTL_MOD, descriptor, events, owner); }
  /// Closing is not enough, since a child that is being started may have a copy for a moment.
  void remove(int descriptor) { control(EPOLL_CTL_DEL, descriptor, 0, nullptr); }

  /// The events last until the next call. A signal ends the wait early.
  std::span<const epoll_event> wait(Time span) {
    const int count = epoll_wait(set_.get(), events_.data(), static_cast<int>(events_.size()), milliseconds_of(span));
    check_system(count >= 0 || errno == EINTR);
    return std::span(events_).first(std::max(count, 0));
  }
  /// It is readable while there are events.
  [[nodiscard]] int descriptor() const { return set_.get(); }

 private:
  void control(int operation, int descriptor, std::uint32_t events, void* owner) {
    epoll_event event{.events = events, .data = {.ptr = owner}};
    check_system(epoll_ctl(set_.get(), operation, descriptor, &event) == 0);
  }

  PrivateDescriptor set_{[] { return epoll_create1(EPOLL_CLOEXEC); }};
  std::array<epoll_event, 32> events_{};
};

}  // namespace towline::tcp
