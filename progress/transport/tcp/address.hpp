#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>

#include "progress/base/secret.hpp"

namespace towline::tcp {

/// An IPv4 or IPv6 address and a port, in the kernel's form.
struct SocketAddress {
  /// `host` is numeric, as no name is ever looked up.
  static std::optional<SocketAddress> parse(const std::string& host, std::uint16_t port);
  static SocketAddress of(const sockaddr& address);

  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  /// For messages.
  [[nodiscard]] std::string text() const { return host() + " port " + std::to_string(port()); }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  [[nodiscard]] socklen_t length() const {
    return storage.ss_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  }

  sockaddr_storage storage{};
};

/// What `Endpoint::address` spells out, as `towline/<protocol>/<host>/<port>/<secret>/<checksum>`. The first two fields
/// are the same in every release, so that another's address is recognised.
struct Address {
  /// White space around it does not count. Throws an `Error` whose text continues "the address ...", and never quotes
  /// it.
  static Address parse(std::string_view text);

  [[nodiscard]] std::string line() const;

  SocketAddress socket;
  Secret secret;
};

}  // namespace towline::tcp
