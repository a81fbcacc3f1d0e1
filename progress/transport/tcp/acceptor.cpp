#include "progress/transport/tcp/acceptor.hpp"

#include <sys/socket.h>

namespace towline::tcp {
namespace {

constexpr std::size_t most_strangers = 16;
/// So that a flood of connections leaves the engine its turns.
constexpr int most_accepted_at_once = 16;

}  // namespace

Acceptor::Acceptor(Descriptor listener, const Secret& secret)
    : listener_([&] { return listener.release(); }), secret_(secret) {
  epoll_.add(listener_.get(), EPOLLIN, nullptr);
}

void Acceptor::poll(std::vector<Arrival>& arrivals) {
  for (auto next = strangers_.begin(); next != strangers_.end();) read_hello(next++, arrivals);
  accept_some(arrivals);
}

void Acceptor::accept_some(std::vector<Arrival>& arrivals) {
  for (int taken = 0; taken < most_accepted_at_once; ++taken) {
    PrivateDescriptor socket;
    try {
      socket =
          PrivateDescriptor([&] { return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    } catch (const std::system_error& error) {
      // Any other error concerns the one connection.
      const int code = error.code().value();
      if (code != EMFILE && code != ENFILE && code != ENOBUFS && code != ENOMEM) return;
      if (strangers_.empty()) throw;
      take_out(strangers_.begin());
      continue;
    }
    epoll_.add(socket.get(), EPOLLIN, nullptr);
    read_hello(strangers_.insert(strangers_.end(), {std::move(socket)}), arrivals);
    if (strangers_.size() > most_strangers) take_out(strangers_.begin());
  }
}

void Acceptor::read_hello(Strangers::iterator stranger, std::vector<Arrival>& arrivals) {
  std::byte* rest = reinterpret_cast<std::byte*>(&stranger->hello) + stranger->bytes_read;
  const ssize_t bytes = recv(stranger->socket.get(), rest, sizeof(Hello) - stranger->bytes_read, 0);
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (bytes > 0) stranger->bytes_read += bytes;
  if (bytes > 0 && stranger->bytes_read < sizeof(Hello)) return;

  const Hello hello = stranger->hello;
  PrivateDescriptor socket = take_out(stranger);
  if (bytes > 0 && hello.secret == secret_) arrivals.push_back({std::move(socket), hello});
}

PrivateDescriptor Acceptor::take_out(Strangers::iterator stranger) {
  PrivateDescriptor socket = std::move(stranger->socket);
  strangers_.erase(stranger);
  epoll_.remove(socket.get());
  return socket;
}

}  // namespace towline::tcp
