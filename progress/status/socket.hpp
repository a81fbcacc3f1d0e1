#pragma once

// Where a rank answers towline-status: a Unix socket in the abstract namespace, which ends with its process. A client
// connects and is sent a packed picture. The rank never reads from it, and leaves the diagnosis to the client,
// so that asking costs the job little.

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <optional>
#include <string>

#include "progress/base/descriptor.hpp"
#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {

/// The fields of a socket's name. Its format is fixed, so that towline-status recognises jobs of every version.
struct StatusAddress {
  static std::optional<StatusAddress> parse(const std::string& name) {
    StatusAddress found;
    const int fields = std::sscanf(name.c_str(), "towline/%" SCNu64 "/%u/%" SCNx64 "/%d/%d/%d", &found.protocol,
                                   &found.user, &found.job, &found.ranks, &found.rank, &found.pid);
    const bool valid = fields == 6 && found.name() == name && found.rank >= 0 && found.rank < found.ranks;
    return valid ? std::optional(found) : std::nullopt;
  }

  [[nodiscard]] std::string name() const {
    return fmt::format("towline/{}/{}/{:x}/{}/{}/{}", protocol, user, job, ranks, rank, pid);
  }

  /// Calls `bind` or `connect` with this address.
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
