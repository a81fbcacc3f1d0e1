#include "progress/transport/tcp/tcp_transport.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <cstdlib>
#include <thread>

namespace towline::tcp {
namespace {

using namespace std::chrono_literals;
using State = Connection::State;

constexpr Time longest_rest = 100ms;
/// What bounds a probe, and the wait for the last packets, whatever `Config::lost_after` is.
constexpr Time longest_patience = 10s;
/// Enough for the chunks' connection to read a header and a short chunk in one call.
constexpr std::size_t chunk_buffer_bytes = 512;
/// So that one peer cannot keep a turn from ending.
constexpr int reads_per_turn = 4;

bool is_own_shortage(int error) {
  return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM || error == EADDRNOTAVAIL;
}

}  // namespace

TcpTransport::Peer::Peer(Epoll& epoll, int rank, std::size_t packet_bytes)
    : connections{{{epoll, rank, Purpose::packets, packet_bytes},
                   {epoll, rank, Purpose::chunks, chunk_buffer_bytes},
                   {epoll, rank, Purpose::watch, 0},
                   {epoll, rank, Purpose::probe, 0},
                   {epoll, rank, Purpose::expulsion, 0}}} {}

TcpTransport::TcpTransport(Context& context, Wiring wiring, std::size_t packet_bytes)
    : context_(context), wiring_(std::move(wiring)), packet_bytes_(packet_bytes), peers_(context.size) {
  wiring_.sockets.add(wiring_.acceptor->descriptor(), EPOLLIN, nullptr);
  wiring_.wakers.add(wiring_.sockets.descriptor(), EPOLLIN, nullptr);
  wiring_.wakers.add(wiring_.event, EPOLLIN | EPOLLET, nullptr);
  for (auto& [rank, socket] : wiring_.neighbours) {
    Peer& peer = peer_of(rank);
    peer.is_neighbour = true;
    peer[Purpose::watch].adopt(std::move(socket));
    peer[Purpose::watch].open(done_);
  }
}

TcpTransport::Peer& TcpTransport::peer_of(int rank) {
  if (!peers_[rank]) peers_[rank] = std::make_unique<Peer>(wiring_.sockets, rank, packet_bytes_);
  return *peers_[rank];
}

void TcpTransport::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  const std::span<const std::byte> body = packet.subspan(prefix_bytes);
  if (peer == context_.rank) return loopback_.send_packet(body, completion);
  watch(peer);
  peer_of(peer)[Purpose::packets].send(FrameKind::packet, body, &completion, done_);
}

void TcpTransport::send_chunk(int peer, int tag, std::span<const std::byte> chunk, Completion& completion) {
  if (peer == context_.rank) return loopback_.send_chunk(tag, chunk, completion);
  if (peer_of(peer).disconnected) return done_.push_back(&completion);
  want(peer, Purpose::chunks).send(static_cast<FrameKind>(tag), chunk, &completion, done_);
}

void TcpTransport::receive_chunk(int peer, int tag, std::span<std::byte> chunk, Completion& completion) {
  if (peer == context_.rank) return loopback_.receive_chunk(tag, chunk, completion);
  if (peer_of(peer).disconnected) return done_.push_back(&completion);
  peer_of(peer).landings[tag] = {chunk, &completion};
}

/// It may be called from a listener, while one of the peer's connections is being read.
void TcpTransport::disconnect(int peer) {
  if (!std::exchange(peer_of(peer).disconnected, true)) newly_disconnected_.push_back(peer);
}

void TcpTransport::expel(int rank) {
  Peer& peer = peer_of(rank);
  peer.expelled = true;
  // Another rank has found it gone, and this one may have the proof of its death.
  peer.watch_ended_in_order |= peer[Purpose::watch].has_ended_in_order();
  peer[Purpose::watch].reset(done_);
  want(rank, Purpose::expulsion);
}

void TcpTransport::watch(int peer) {
  if (peer_of(peer).is_neighbour) return;
  want(peer, Purpose::packets);
  if (peer_of(peer)[Purpose::watch].state() != State::unused) return;
  if (is_on_this_host(peer)) return peer_of(peer)[Purpose::watch].close(done_);
  want(peer, Purpose::watch);
}

bool TcpTransport::is_on_this_host(int peer) const {
  return wiring_.addresses[peer].socket.host() == wiring_.addresses[context_.rank].socket.host();
}

Connection& TcpTransport::want(int peer, Purpose purpose) {
  Connection& connection = peer_of(peer)[purpose];
  if (connection.state() != State::unused) return connection;
  const Time limit = context_.config.lost_after;
  attempts_[&connection] = {
      saturating_add(context_.now, purpose == Purpose::probe ? std::min(limit, longest_patience) : limit)};
  dial(connection);
  return connection;
}

void TcpTransport::dial(Connection& connection) {
  const Address& address = wiring_.addresses[connection.peer];
  const Hello hello{
      .secret = address.secret, .world = wiring_.world, .rank = context_.rank, .purpose = connection.purpose};
  note_attempt(connection, connection.connect(address.socket, hello));
}

void TcpTransport::note_attempt(Connection& connection, int error) {
  Attempt& attempt = attempts_.at(&connection);
  attempt.retry_at = never;
  // While the watch is open its end may be on the way, or the refusal a firewall's. The attempt's deadline settles
  // that.
  if (error == ECONNREFUSED && peer_of(connection.peer)[Purpose::watch].state() != State::open) {
    note_refusal(connection);
  } else if (connection.state() == State::resting) {
    attempt.retry_at = context_.now + attempt.rest;
    attempt.rest = std::min(2 * attempt.rest, longest_rest);
    if (!is_own_shortage(error)) return;
    complain(error);
    attempt.deadline = saturating_add(attempt.retry_at, context_.config.lost_after);
  } else if (connection.state() == State::greeted && connection.purpose == Purpose::watch) {
    connection.keep_alive(context_.config.lost_after);
  }
}

/// Once its hello has left, a connection waits however long the peer is paused. A probe cannot, as bytes are missing.
static bool waits_for_process(const Connection& connection) {
  return connection.state() == State::greeted && connection.purpose != Purpose::probe;
}

void TcpTransport::retry_attempts() {
  std::erase_if(attempts_, [](const auto& entry) { return !entry.first->is_being_made(); });
  for (auto& [connection, attempt] : attempts_) {
    if (waits_for_process(*connection)) continue;
    if (context_.now >= attempt.deadline) {
      breakages_.emplace_back(connection->peer, Breakage::unreachable);
    } else if (context_.now >= attempt.retry_at) {
      dial(*connection);
    }
  }
}

void TcpTransport::complain(int error) {
  if (std::exchange(complained_, true)) return;
  context_.log.write(LogLevel::error, "cannot open a connection to a peer, and will keep trying: " +
                                          std::generic_category().message(error));
}

bool TcpTransport::poll(const Listener& listener) {
  if (closed_) return false;
  const std::span<const epoll_event> events = wiring_.sockets.wait({});
  bool any = !done_.empty() || !loopback_.idle();
  if (context_.now >= accept_again_at_) {
    accept_again_at_ = never;
    wiring_.sockets.add(wiring_.acceptor->descriptor(), EPOLLIN, nullptr);
  }
  for (const epoll_event& event : events) {
    any |= event.data.ptr != nullptr;  // Strangers do not count as work, which would keep the thread awake.
    if (event.data.ptr == nullptr) {
      accept();
    } else {
      serve(*static_cast<Connection*>(event.data.ptr), event.events, listener);
    }
  }
  for (Acceptor::Arrival& arrival : std::exchange(wiring_.arrivals, {})) admit(std::move(arrival), listener);
  loopback_.poll(context_.rank, listener);
  retry_attempts();
  for (; !breakages_.empty(); breakages_.pop_front()) {
    report(breakages_.front().first, breakages_.front().second, listener);
    any = true;
  }
  for (const int rank : std::exchange(newly_disconnected_, {})) let_go_of_chunks(peer_of(rank));
  any |= !done_.empty();
  while (!done_.empty()) {
    Completion& completion = *done_.back();
    done_.pop_back();
    completion.completed(0);
  }
  return any;
}

void TcpTransport::accept() {
  try {
    wiring_.acceptor->poll(wiring_.arrivals);
  } catch (const std::system_error& error) {
    complain(error.code().value());
    wiring_.sockets.remove(wiring_.acceptor->descriptor());
    accept_again_at_ = context_.now + longest_rest;
  }
}

/// A new socket has room for this, and if it has broken already, its other end tries again.
static void answer(const PrivateDescriptor& socket, FrameKind kind) {
  const FrameHeader header{.kind = kind};
  std::ignore = send(socket.get(), &header, sizeof header, MSG_NOSIGNAL);
}

void TcpTransport::admit(Acceptor::Arrival arrival, const Listener& listener) {
  const auto [secret, world, rank, purpose] = arrival.hello;
  const bool is_peer = world == wiring_.world && rank >= 0 && rank < context_.size && rank != context_.rank;
  if (!is_peer || purpose >= Purpose::joining) return;
  Peer& peer = peer_of(rank);
  if (purpose == Purpose::expulsion) return listener.on_expulsion(rank);
  if (peer.expelled) return answer(arrival.socket, FrameKind::expulsion);
  if (purpose == Purpose::probe) {
    answer(arrival.socket, FrameKind::welcome);
    breakages_.emplace_back(rank, Breakage::cut);
    return;
  }

  Connection& connection = peer[purpose];
  const bool gives_way = connection.is_being_made() && rank < context_.rank;
  if (connection.state() != State::unused && !gives_way) return;
  answer(arrival.socket, FrameKind::welcome);
  connection.adopt(std::move(arrival.socket));
  if (purpose == Purpose::watch) connection.keep_alive(context_.config.lost_after);
  connection.open(done_);
}

void TcpTransport::serve(Connection& connection, std::uint32_t events, const Listener& listener) {
  if (connection.state() == State::connecting) return note_attempt(connection, connection.greet());
  if ((events & EPOLLOUT) != 0) connection.flush(done_);
  if (events != EPOLLOUT) receive(connection, listener);
}

bool TcpTransport::receive(Connection& connection, const Listener& listener) {
  bool any = false;
  for (int reads = 0; reads < reads_per_turn && connection.is_readable(); ++reads) {
    const FrameReader::Filled filled = connection.reader.fill(connection.socket());
    any |= filled.any;
    if (filled.end) note_end(connection, *filled.end);
    while (const std::optional<FrameReader::Frame> frame = connection.reader.next()) {
      if (!take(connection, *frame, listener)) note_end(connection, EPROTO);
    }
    if (!filled.may_have_more) break;
  }
  return any;
}

bool TcpTransport::take(Connection& connection, const FrameReader::Frame& frame, const Listener& listener) {
  using enum FrameReader::Frame::Stage;
  const FrameKind kind = frame.header.kind;
  if (frame.stage == malformed) return false;
  if (connection.state() == State::greeted) {
    if (kind != FrameKind::welcome && kind != FrameKind::expulsion) return false;
    connection.open(done_);
    if (kind == FrameKind::expulsion) listener.on_expulsion(connection.peer);
    if (connection.purpose == Purpose::probe) breakages_.emplace_back(connection.peer, Breakage::cut);
    return true;
  }
  if (frame.stage == whole) {
    if (connection.purpose != Purpose::packets || kind != FrameKind::packet) return false;
    listener.on_packet(connection.peer, frame.body);
    return true;
  }

  auto& landings = peer_of(connection.peer).landings;
  const auto landing = landings.find(static_cast<int>(kind));
  if (connection.purpose != Purpose::chunks || landing == landings.end()) return false;
  const auto [place, completion] = landing->second;
  if (frame.header.bytes > place.size()) return false;
  if (frame.stage == chunk_begins) {
    connection.reader.land_in(place.data());
  } else {
    landings.erase(landing);
    completion->completed(frame.header.bytes);
  }
  return true;
}

void TcpTransport::note_end(Connection& connection, int error) {
  Peer& peer = peer_of(connection.peer);
  const bool host_is_silent = error == ETIMEDOUT || error == EHOSTUNREACH || error == ENETUNREACH;
  if (connection.state() == State::greeted && !host_is_silent && connection.purpose != Purpose::expulsion) {
    // Both ends connected at once, or the listener turned it out among strangers.
    Attempt& attempt = attempts_.at(&connection);
    const bool is_first_end = attempt.rest == Attempt().rest;
    if (is_first_end && connection.purpose != Purpose::probe)
      attempt.deadline = saturating_add(context_.now, context_.config.lost_after);
    connection.rest();
    return note_attempt(connection, error);
  }

  connection.close(done_);
  if (connection.purpose == Purpose::probe || connection.purpose == Purpose::expulsion) return;
  if (connection.purpose == Purpose::watch) peer.watch_ended_in_order = error == 0;
  if (peer.is_neighbour) {
    breakages_.emplace_back(connection.peer, Breakage::died);
  } else if (host_is_silent || peer.disconnected) {
    breakages_.emplace_back(connection.peer, Breakage::unreachable);
  } else {
    want(connection.peer, Purpose::probe);
  }
}

void TcpTransport::note_refusal(Connection& connection) {
  connection.close(done_);
  const bool proved = peer_of(connection.peer).watch_ended_in_order || is_on_this_host(connection.peer);
  breakages_.emplace_back(connection.peer, proved ? Breakage::died : Breakage::ended);
}

/// The peer's last packets may say that it has left, or that this rank is the one that is lost.
void TcpTransport::report(int rank, Breakage breakage, const Listener& listener) {
  Peer& peer = peer_of(rank);
  while (receive(peer[Purpose::packets], listener)) continue;
  close_all(peer);
  if (breakage <= Breakage::ended) peer[Purpose::expulsion].close(done_);
  if (breakage == Breakage::died || !peer.disconnected) listener.on_breakage(rank, breakage);
}

void TcpTransport::let_go_of_chunks(Peer& peer) {
  peer[Purpose::chunks].abandon(done_);
  for (const auto& [tag, landing] : peer.landings) done_.push_back(landing.completion);
  peer.landings.clear();
}

void TcpTransport::close_all(Peer& peer) {
  peer[Purpose::watch].reset(done_);
  for (Connection& connection : peer.connections) {
    if (connection.purpose != Purpose::expulsion || connection.state() != State::unused) connection.close(done_);
  }
}

std::optional<Time> TcpTransport::quiet_for() const {
  if (closed_) return never;
  const bool has_news = !done_.empty() || !breakages_.empty() || !newly_disconnected_.empty() || !loopback_.idle();
  if (has_news || !wiring_.arrivals.empty()) return Time{};
  Time next = accept_again_at_;
  for (const auto& [connection, attempt] : attempts_) {
    if (connection->is_being_made() && !waits_for_process(*connection))
      next = std::min({next, attempt.deadline, attempt.retry_at});
  }
  return next == never ? never : std::max(next - context_.now, Time{});
}

void TcpTransport::mark_doorbell() {
  // Another runtime may be moving the doorbell into shared memory.
  for (Doorbell* marked = nullptr; marked != &doorbell();) {
    marked = &doorbell();
    marked->mark_for_event();
  }
}

bool TcpTransport::drain(Connection& connection) {
  if (connection.state() != State::open) return false;
  connection.flush(done_);
  // The end of the stream is acknowledged at once, and mere data only after a delay.
  if (connection.is_flushed()) shutdown(connection.socket(), SHUT_WR);
  std::array<std::byte, 16 << 10> discarded;
  const ssize_t bytes = recv(connection.socket(), discarded.data(), discarded.size(), 0);
  if (bytes == 0 || (bytes < 0 && errno != EAGAIN && errno != EINTR)) return false;
  int unacknowledged = 0;
  // The end of the stream counts as one.
  return !connection.is_flushed() || (ioctl(connection.socket(), SIOCOUTQ, &unacknowledged) == 0 && unacknowledged > 1);
}

bool TcpTransport::close() {
  std::vector<Connection*> draining;
  for (const std::unique_ptr<Peer>& peer : peers_) {
    if (peer && !peer->expelled) draining.push_back(&(*peer)[Purpose::packets]);
  }
  const Time deadline = steady_now() + std::min(context_.config.lost_after, longest_patience);
  for (Time pause = 50us; steady_now() < deadline; pause = std::min(2 * pause, longest_rest)) {
    std::erase_if(draining, [this](Connection* connection) { return !drain(*connection); });
    if (draining.empty()) break;
    std::this_thread::sleep_for(pause);
  }
  wiring_.wakers.remove(wiring_.sockets.descriptor());
  wiring_.acceptor.reset();
  wiring_.arrivals.clear();
  attempts_.clear();
  peers_.clear();
  peers_.resize(context_.size);
  closed_ = true;
  return true;
}

void TcpTransport::abort() { std::_Exit(EXIT_FAILURE); }

}  // namespace towline::tcp
