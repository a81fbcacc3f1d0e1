#pragma once

#include "progress/transport/tcp/address.hpp"
#include "progress/transport/tcp/epoll.hpp"
#include "progress/transport/tcp/frames.hpp"
#include "progress/transport/tcp/hello.hpp"

namespace towline::tcp {

/// One socket to a peer, from its `connect` or `accept` on, and the frames that wait for it. Its `Epoll` events name it
/// as their owner.
class Connection {
 public:
  enum class State : std::uint8_t {
    unused,
    resting,     ///< An attempt has failed, and another is to come.
    connecting,  ///< The peer's kernel has yet to answer.
    greeted,     ///< The hello has left.
    open,
    closed,  ///< For good.
  };

  Connection(Epoll& epoll, int to, Purpose use, std::size_t longest_body)
      : peer(to), purpose(use), reader(longest_body), epoll_(epoll) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_being_made() const { return state_ > State::unused && state_ < State::open; }
  [[nodiscard]] bool is_readable() const { return state_ == State::greeted || state_ == State::open; }
  [[nodiscard]] int socket() const { return socket_.get(); }

  /// Whether the peer has closed it in order, though that has not been read yet.
  [[nodiscard]] bool has_ended_in_order() const;

  /// Begins to connect. Returns 0, or the `errno` of a failure, after which it is resting.
  [[nodiscard]] int connect(const SocketAddress& address, const Hello& hello);
  /// Goes on with that, once the socket has an event.
  [[nodiscard]] int greet();
  /// Takes a socket that is connected, in place of any that was on its way.
  void adopt(PrivateDescriptor socket);
  /// Lets the frames go.
  void open(std::vector<Completion*>& done);
  /// The kernel ends it with `ETIMEDOUT` once the peer's host has not answered for this long.
  void keep_alive(Time limit) const;

  void send(FrameKind kind, std::span<const std::byte> body, Completion* completion, std::vector<Completion*>& done);
  void flush(std::vector<Completion*>& done);
  [[nodiscard]] bool is_flushed() const { return writer_.empty(); }

  /// Closes the socket, and keeps the frames for another attempt.
  void rest();
  /// Lets go of all frames. The socket stays open, so that the peer sees no break.
  void abandon(std::vector<Completion*>& done);
  void close(std::vector<Completion*>& done);
  /// The same, and the peer can tell it from the end of this process.
  void reset(std::vector<Completion*>& done);

  const int peer;
  const Purpose purpose;
  FrameReader reader;

 private:
  void watch(std::uint32_t events);

  Epoll& epoll_;
  State state_ = State::unused;
  PrivateDescriptor socket_;
  std::uint32_t watched_ = 0;
  Hello hello_;
  FrameWriter writer_;
};

}  // namespace towline::tcp
