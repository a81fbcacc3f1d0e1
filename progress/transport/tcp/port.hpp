#pragma once

#include "progress/transport/tcp/address.hpp"

namespace towline::tcp {

/// A listening socket on a free port, with a new secret. Unlike a world's sockets, it stays open in a forked child, so
/// a process can make endpoints and then fork their ranks.
struct Port {
  /// `interface` is as in `Config`. Throws `invalid_argument` if there is no such interface, or `std::system_error`.
  explicit Port(const std::string& interface);

  Descriptor listener;
  Address address;
};

}  // namespace towline::tcp
