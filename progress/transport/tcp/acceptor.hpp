#pragma once

#include <list>
#include <vector>

#include "progress/transport/tcp/epoll.hpp"
#include "progress/transport/tcp/hello.hpp"

namespace towline::tcp {

/// Takes the connections to a port, and lets through those that prove its secret. Of any other it reads no more than a
/// hello, and it keeps only a few that have yet to finish theirs.
class Acceptor {
 public:
  struct Arrival {
    PrivateDescriptor socket;
    Hello hello;
  };

  Acceptor(Descriptor listener, const Secret& secret);

  /// It is readable while `poll` has something to do.
  [[nodiscard]] int descriptor() const { return epoll_.descriptor(); }
  /// Adds to `arrivals`. Throws `std::system_error`, as for want of descriptors, and may then be called again.
  void poll(std::vector<Arrival>& arrivals);

 private:
  struct Stranger {
    PrivateDescriptor socket;
    Hello hello{};
    std::size_t bytes_read = 0;
  };
  using Strangers = std::list<Stranger>;

  void accept_some(std::vector<Arrival>& arrivals);
  void read_hello(Strangers::iterator stranger, std::vector<Arrival>& arrivals);
  PrivateDescriptor take_out(Strangers::iterator stranger);

  PrivateDescriptor listener_;
  Secret secret_;
  Epoll epoll_;
  Strangers strangers_;  ///< Oldest first.
};

}  // namespace towline::tcp
