#pragma once

#include <boost/intrusive/set_hook.hpp>

#include "progress/base/list.hpp"
#include "progress/base/time.hpp"

namespace towline {

/// A request's clock, which `Watchdog` keeps.
struct Timer {
  /// What has been done about the request so far.
  enum class Lateness : std::uint8_t { unnoticed, asked_about, reported };

  void stop() {
    new_hook.unlink();
    alarm_hook.unlink();
  }

  Time timeout = never;
  Time start{};
  Time restarted{};  ///< When a chunk of the request last started or ended, or its receiver last declined a recall.
  Time alarm{};
  Hook new_hook;  ///< Among those too new to need an alarm.
  boost::intrusive::set_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> alarm_hook;
  bool listens = false;  ///< A receive that may stay unmatched for hours, with no report.
  Lateness lateness = Lateness::unnoticed;
};

}  // namespace towline
