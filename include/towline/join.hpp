#pragma once

// Worlds that start from addresses, with no launcher and no MPI. Their ranks use shared memory and TCP.

#include <memory>
#include <string>
#include <vector>

#include <towline/config.hpp>
#include <towline/detail/export.hpp>
#include <towline/runtime.hpp>

namespace towline {

namespace tcp {
struct Port;
}

/// One rank's place in a world that is yet to be joined. It listens on a free port, and has no thread.
///
/// A forked child may join with it. Every other process must then destroy its copy, which would hide that rank's death.
class TOWLINE_API Endpoint {
 public:
  [[nodiscard]] Endpoint() : Endpoint(Config{}) {}
  /// Of the settings it uses only `Config::interface`.
  [[nodiscard]] explicit Endpoint(const Config& config);
  Endpoint(Endpoint&& other) noexcept;
  Endpoint& operator=(Endpoint&& other) noexcept;
  ~Endpoint();

  /// One printable line. It holds a random secret, so give it only to the world's other ranks.
  [[nodiscard]] std::string address() const;

 private:
  friend struct detail::Access;

  std::unique_ptr<tcp::Port> port_;
};

/// Starts a runtime whose ranks are the endpoints with these addresses, in this order. All of them call it together,
/// with the same list. It waits for `Config::timeout` at most, and never starts MPI.
[[nodiscard]] TOWLINE_API Runtime join(Endpoint endpoint, const std::vector<std::string>& addresses,
                                       const Config& config = {});

}  // namespace towline
