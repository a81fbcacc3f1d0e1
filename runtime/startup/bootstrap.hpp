#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "progress/base/context.hpp"
#include "progress/transport/remote_transport.hpp"

namespace towline {

/// How a world's ranks talk while they start, before there is an engine: through MPI, or along a tree of connections.
class Bootstrap {
 public:
  /// The most that a rank gives to one `all_gather`.
  static constexpr std::size_t largest_value = 256;

  Bootstrap(int own_rank, int ranks, bool is_joined) : rank(own_rank), size(ranks), joined(is_joined) {}
  Bootstrap(const Bootstrap&) = delete;
  Bootstrap& operator=(const Bootstrap&) = delete;
  virtual ~Bootstrap() = default;

  /// A collective call, for a trivially copyable value.
  template <class T>
  std::vector<T> from_every_rank(const T& mine) {
    static_assert(sizeof mine <= largest_value);
    std::vector<T> all(size);
    all_gather(std::as_bytes(std::span(&mine, 1)), std::as_writable_bytes(std::span(all)));
    return all;
  }

  /// The ranks have exchanged all that they need. These sockets lead to the neighbours, by rank.
  virtual void finish(std::map<int, PrivateDescriptor> neighbours) = 0;
  virtual std::unique_ptr<RemoteTransport> make_transport(Context& context) = 0;
  /// Shutdown is over, and has gone without a rank.
  virtual void note_lost_rank() {}

  const int rank;
  const int size;
  const bool joined;

 private:
  virtual void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) = 0;
};

/// A collective call. Throws `mismatch` on every rank unless all have the same protocol and wire settings.
void compare_settings(Bootstrap& bootstrap, const Config& config);

}  // namespace towline
