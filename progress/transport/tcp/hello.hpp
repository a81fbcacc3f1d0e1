#pragma once

#include "progress/base/secret.hpp"

namespace towline::tcp {

/// What a connection is for.
enum class Purpose : std::uint32_t {
  packets,
  chunks,     ///< They have a connection of their own, so that no packet waits behind them.
  watch,      ///< It carries nothing, so the kernel's keep-alive on it tells a vanished host from a paused process.
  probe,      ///< Another connection has broken, and this one finds out whether the process is still there.
  expulsion,  ///< The hello is all: its sender takes the listener to be lost.
  joining,
};

/// The first bytes on every connection, from the end that made it.
struct Hello {
  Secret secret;            ///< The listener's.
  std::uint64_t world = 0;  ///< A hash of the list of addresses.
  std::int32_t rank = 0;
  Purpose purpose = Purpose::packets;
};

}  // namespace towline::tcp
