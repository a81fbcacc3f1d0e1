#pragma once

#include <deque>

#include "progress/transport/tcp/port.hpp"
#include "progress/transport/tcp/tcp_transport.hpp"
#include "runtime/startup/bootstrap.hpp"

namespace towline {

/// The start of a joined world. Each rank talks to its parent and its children in the world's tree, on its caller's
/// thread. It connects to each of them for what it sends, so both ends of an edge see when the other is missing or has
/// another list, and closing a connection discards nothing.
///
/// A rank that fails tells these relatives why, and they theirs.
class TcpBootstrap final : public Bootstrap {
 public:
  /// `own_rank` is the port's place among the addresses.
  TcpBootstrap(tcp::Port port, std::vector<tcp::Address> addresses, int own_rank, const Config& config);

  void finish(std::map<int, PrivateDescriptor> neighbours) override;
  std::unique_ptr<RemoteTransport> make_transport(Context& context) override;

 private:
  struct Relative {
    Relative(tcp::Epoll& epoll, int rank, std::size_t longest_body)
        : out(epoll, rank, tcp::Purpose::joining, 1024), in(epoll, rank, tcp::Purpose::joining, longest_body) {}

    tcp::Connection out;
    tcp::Connection in;
    std::optional<std::vector<std::byte>> values;  ///< What it has sent in this round.
    int error = 0;                                 ///< The `errno` of the last attempt to connect.
    Time gone_since = never;                       ///< When its endpoint was found to be closed.
  };

  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override;
  std::vector<std::byte> await_values(Relative& relative);
  void send(Relative& relative, tcp::FrameKind kind, std::vector<std::byte> body);
  [[nodiscard]] bool all_sent() const;
  /// Waits for a moment at most, and deals with what has come.
  void step();
  void connect(Relative& relative);
  void note_attempt(Relative& relative, int error);
  void admit(tcp::Acceptor::Arrival arrival);
  void serve_outgoing(Relative& relative);
  void receive(Relative& relative);
  void check_time();
  void announce_overdue();
  /// Those that have not come, in words, or nothing.
  [[nodiscard]] std::string missing_relatives() const;
  [[nodiscard]] std::string name_of(int peer) const;
  void pass_on(const Error& error);
  void answer_arrivals(const Error& error);

  const Log log_;
  const Time timeout_;
  const Time began_ = steady_now();
  Time warn_at_;
  Time overdue_since_ = never;  ///< When this rank learnt that some rank's time is up.
  Time next_attempts_{};
  tcp::Wiring wiring_;
  std::deque<Relative> relatives_;  ///< The parent, if it has one, and then the children.
  std::vector<tcp::Acceptor::Arrival> arrivals_;
  std::deque<std::vector<std::byte>> bodies_;  ///< Of the frames that were sent.
  std::vector<Completion*> no_completions_;
};

}  // namespace towline
