#pragma once

// Where a rank answers towline-status: a Unix socket in the abstract namespace, which ends with its process. A client
// connects and is sent a packed picture. The rank never reads from it.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>
#include <utility>

#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {

/// What a socket's name says. Every version must be able to read it.
struct StatusAddress {
  static std::optional<StatusAddress> parse(const std::string& name) {
    StatusAddress found;
    const int fields = std::sscanf(name.c_str(), "towline/%" SCNu64 "/%u/%" SCNx64 "/%d/%d/%d", &found.protocol,
                                   &found.user, &found.job, &found.ranks, &found.rank, &found.pid);
    const bool sound = fields == 6 && found.name() == name && found.rank >= 0 && found.rank < found.ranks;
    return sound ? std::optional(found) : std::nullopt;
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("towline/{}/{}/{:x}/{}/{}/{}", protocol, user, job, ranks, rank, pid);
  }

  /// Calls `bind` or `connect` with it.
  int apply(int (*call)(int, const sockaddr*, socklen_t), int socket) const {
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    const std::size_t length = name().copy(address.sun_path + 1, sizeof address.sun_path - 1);
    return call(socket, reinterpret_cast<const sockaddr*>(&address), offsetof(sockaddr_un, sun_path) + 1 + length);
  }

  std::uint64_t job = 0;  ///< Random, and the same on all its ranks.
  int ranks = 0;
  int rank = 0;
  int pid = getpid();
  uid_t user = geteuid();
  std::uint64_t protocol = protocol_version;
};

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }

 private:
  int number_;
};

inline Descriptor open_status_socket() {
  return Descriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/// An abstract socket has no permissions, so both ends ask the kernel.
inline bool peer_is_this_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof peer;
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

}  // namespace towline
