#pragma once

#include <span>
#include <vector>

#include "progress/base/forks.hpp"
#include "progress/base/secret.hpp"
#include "progress/base/time.hpp"

// The Unix sockets over which the ranks of a host pass each other their shared memory. They are in the abstract
// namespace, so they leave no file. Anybody can see such a socket's name, so a connection must also give its secret.
// Every function throws `std::system_error`.
namespace towline::neighbour_socket {

struct Address {
  std::uint64_t name = 0;
  Secret secret;
};

Address make_address();
PrivateDescriptor listen_at(const Address& address);
/// It does not wait for the listener.
PrivateDescriptor connect_to(const Address& address, int own_rank);

struct Caller {
  int rank = 0;
  PrivateDescriptor socket;
};
/// Takes the connections that have been made by now, and drops those that have not given the secret.
std::vector<Caller> accept_all(const PrivateDescriptor& listener, const Address& address);

void send_word(const PrivateDescriptor& socket, int word, std::span<const int> descriptors = {});

struct Word {
  int value = 0;
  std::vector<PrivateDescriptor> descriptors;
};
/// The error is `ESRCH` if the peer has closed the socket, and `EMFILE` if its descriptors had no room.
Word receive_word(const PrivateDescriptor& socket, Time patience);

}  // namespace towline::neighbour_socket
