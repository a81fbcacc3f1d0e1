#include "progress/transport/tcp/connection.hpp"

#include <netinet/tcp.h>

namespace towline::tcp {

static void set_option(int socket, int level, int name, int value) {
  // A socket that has just been reset may refuse, and is about to say so itself.
  std::ignore = setsockopt(socket, level, name, &value, sizeof value);
}

bool Connection::has_ended_in_order() const {
  char next = 0;
  return state_ == State::open && recv(socket(), &next, 1, MSG_PEEK) == 0;
}

int Connection::connect(const SocketAddress& address, const Hello& hello) {
  rest();
  try {
    socket_ = PrivateDescriptor(
        [&] { return ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  } catch (const std::system_error& error) {
    return error.code().value();
  }
  set_option(socket(), IPPROTO_TCP, TCP_NODELAY, 1);
  if (::connect(socket(), address.get(), address.length()) != 0 && errno != EINPROGRESS && errno != EINTR) {
    const int error = errno;
    rest();
    return error;
  }
  hello_ = hello;
  state_ = State::connecting;
  return greet();
}

int Connection::greet() {
  const ssize_t bytes = ::send(socket(), &hello_, sizeof hello_, MSG_NOSIGNAL);
  const int error = bytes < 0 ? errno : ENOBUFS;
  if (bytes == sizeof hello_) {
    state_ = State::greeted;
    watch(EPOLLIN);
    return 0;
  }
  if (error == EAGAIN || error == EINTR) {
    watch(EPOLLOUT);
    return 0;
  }
  rest();
  return error;
}

void Connection::adopt(PrivateDescriptor socket) {
  rest();
  socket_ = std::move(socket);
  set_option(socket_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  state_ = State::greeted;
  watch(EPOLLIN);
}

void Connection::open(std::vector<Completion*>& done) {
  state_ = State::open;
  flush(done);
}

void Connection::keep_alive(Time limit) const {
  using namespace std::chrono_literals;
  if (limit > 24h) return;
  const std::chrono::seconds interval = std::max(std::chrono::floor<std::chrono::seconds>(limit / 10), 1s);
  set_option(socket(), SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket(), IPPROTO_TCP, TCP_KEEPIDLE, static_cast<int>(interval.count()));
  set_option(socket(), IPPROTO_TCP, TCP_KEEPINTVL, static_cast<int>(interval.count()));
  // The kernel counts from the last answer, which may have come an interval before the host went silent.
  set_option(socket(), IPPROTO_TCP, TCP_USER_TIMEOUT, milliseconds_of(limit + Time(interval) / 2));
}

void Connection::send(FrameKind kind, std::span<const std::byte> body, Completion* completion,
                      std::vector<Completion*>& done) {
  const bool was_flushed = writer_.empty();
  writer_.push(kind, body, completion);
  if (state_ == State::closed) writer_.drop_all(done);
  if (was_flushed) flush(done);
}

void Connection::flush(std::vector<Completion*>& done) {
  if (state_ != State::open) return;
  writer_.flush(socket(), done);
  watch(writer_.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

void Connection::rest() {
  watch(0);
  socket_ = {};
  reader.reset();
  state_ = State::resting;
}

void Connection::abandon(std::vector<Completion*>& done) {
  watch(0);
  reader.reset();
  writer_.drop_all(done);
  state_ = State::closed;
}

void Connection::close(std::vector<Completion*>& done) {
  abandon(done);
  socket_ = {};
}

void Connection::reset(std::vector<Completion*>& done) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  if (socket_) std::ignore = setsockopt(socket(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close(done);
}

void Connection::watch(std::uint32_t events) {
  const std::uint32_t before = std::exchange(watched_, events);
  if (before == events) return;
  if (before == 0) return epoll_.add(socket(), events, this);
  if (events == 0) return epoll_.remove(socket());
  epoll_.change(socket(), events, this);
}

}  // namespace towline::tcp
