#include "runtime/startup/tcp_bootstrap.hpp"

#include <spdlog/fmt/ranges.h>

#include "progress/base/hash.hpp"
#include "progress/base/text.hpp"
#include "progress/transport/outbox.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;
using tcp::FrameKind;
using ConnectionState = tcp::Connection::State;

constexpr Time longest_step = 50ms;
/// How long a rank that knows of a failure waits to hear of its cause, or to pass that on.
constexpr Time grace = 1s;

std::uint64_t hash_of(const std::vector<tcp::Address>& addresses) {
  std::uint64_t hash = 0;
  for (const tcp::Address& address : addresses) hash = mix_all(hash, address.line());
  return hash;
}

constexpr std::size_t padded(std::size_t bytes) { return (bytes + 7) / 8 * 8; }

std::vector<std::byte> body_of(const Error& error) {
  Failure failure{error.code(), error.what()};
  wire::Writer counter;
  counter(failure);
  std::vector<std::byte> body(padded(counter.size()));
  wire::Writer(body.data())(failure);
  return body;
}

}  // namespace

TcpBootstrap::TcpBootstrap(tcp::Port port, std::vector<tcp::Address> addresses, int own_rank, const Config& config)
    : Bootstrap(own_rank, static_cast<int>(addresses.size()), true),
      log_(rank, config.log_level),
      timeout_(config.timeout),
      warn_at_(saturating_add(began_, config.report_after)),
      wiring_{.addresses = std::move(addresses),
              .acceptor = std::make_unique<tcp::Acceptor>(std::move(port.listener), port.address.secret)} {
  wiring_.world = hash_of(wiring_.addresses);
  wiring_.sockets.add(wiring_.acceptor->descriptor(), EPOLLIN, nullptr);
  const std::size_t longest_body = size * (sizeof(std::int64_t) + largest_value) + 2 * wire::max_text_bytes;
  if (rank > 0) relatives_.emplace_back(wiring_.sockets, Tree().parent(rank), longest_body);
  for (const int child : Tree().children(rank, size)) relatives_.emplace_back(wiring_.sockets, child, longest_body);
  for (Relative& relative : relatives_) connect(relative);
}

/// The values go up the tree, each behind its rank, and the root's whole list comes down.
void TcpBootstrap::all_gather(std::span<const std::byte> mine, std::span<std::byte> all) try {
  const std::size_t entry_bytes = sizeof(std::int64_t) + padded(mine.size());
  std::vector<std::byte> entries(entry_bytes);
  std::int64_t owner = rank;
  std::memcpy(entries.data(), &owner, sizeof owner);
  std::ranges::copy(mine, &entries[sizeof owner]);

  const auto first_child = relatives_.begin() + (rank > 0 ? 1 : 0);
  for (auto child = first_child; child != relatives_.end(); ++child)
    std::ranges::copy(await_values(*child), std::back_inserter(entries));
  if (rank > 0) {
    send(relatives_.front(), FrameKind::packet, std::move(entries));
    entries = await_values(relatives_.front());
  }
  for (auto child = first_child; child != relatives_.end(); ++child) send(*child, FrameKind::packet, entries);
  while (!all_sent()) step();

  for (int index = 0; index < size; ++index) {
    const bool complete = entries.size() == size * entry_bytes;
    if (complete) std::memcpy(&owner, &entries[index * entry_bytes], sizeof owner);
    if (!complete || owner < 0 || owner >= size) throw Error(Errc::launch, "join: a rank sent a malformed answer");
    std::copy_n(&entries[index * entry_bytes + sizeof owner], mine.size(), &all[owner * mine.size()]);
  }
} catch (const Error& error) {
  pass_on(error);
  throw;
}

std::vector<std::byte> TcpBootstrap::await_values(Relative& relative) {
  while (!relative.values) {
    if (relative.in.state() == ConnectionState::closed)
      throw Error(Errc::launch, fmt::format("join: {} ended while the world was starting", name_of(relative.in.peer)));
    step();
  }
  std::vector<std::byte> values = std::move(*relative.values);
  relative.values.reset();
  return values;
}

void TcpBootstrap::send(Relative& relative, FrameKind kind, std::vector<std::byte> body) {
  relative.out.send(kind, bodies_.emplace_back(std::move(body)), nullptr, no_completions_);
}

bool TcpBootstrap::all_sent() const {
  return std::ranges::all_of(relatives_, [](const Relative& relative) { return relative.out.is_flushed(); });
}

void TcpBootstrap::step() {
  for (const epoll_event& event : wiring_.sockets.wait(longest_step)) {
    if (event.data.ptr == nullptr) wiring_.acceptor->poll(arrivals_);
    for (Relative& relative : relatives_) {
      if (event.data.ptr == &relative.out) serve_outgoing(relative);
      if (event.data.ptr == &relative.in) receive(relative);
    }
  }
  while (!arrivals_.empty()) {
    tcp::Acceptor::Arrival arrival = std::move(arrivals_.back());
    arrivals_.pop_back();
    admit(std::move(arrival));
  }
  check_time();
}

void TcpBootstrap::connect(Relative& relative) {
  const tcp::Address& address = wiring_.addresses[relative.out.peer];
  const tcp::Hello hello{
      .secret = address.secret, .world = wiring_.world, .rank = rank, .purpose = tcp::Purpose::joining};
  note_attempt(relative, relative.out.connect(address.socket, hello));
}

void TcpBootstrap::note_attempt(Relative& relative, int error) {
  relative.error = error;
  if (relative.out.state() == ConnectionState::greeted) relative.out.open(no_completions_);
  if (error != ECONNREFUSED) return;
  relative.out.close(no_completions_);
  relative.gone_since = steady_now();
}

void TcpBootstrap::admit(tcp::Acceptor::Arrival arrival) {
  const tcp::Hello hello = arrival.hello;
  if (hello.purpose != tcp::Purpose::joining) return wiring_.arrivals.push_back(std::move(arrival));
  const auto relative = std::ranges::find(relatives_, hello.rank, [](const Relative& each) { return each.in.peer; });
  if (hello.world != wiring_.world || relative == relatives_.end()) {
    arrivals_.push_back(std::move(arrival));
    throw Error(
        Errc::mismatch,
        fmt::format("join: the ranks' lists of addresses differ. That of rank {} is not the same as that of the "
                    "process which takes itself for rank {}",
                    rank, hello.rank));
  }
  if (relative->in.state() != ConnectionState::unused) return;
  relative->in.adopt(std::move(arrival.socket));
  relative->in.open(no_completions_);
}

[[noreturn]] static void throw_failure(std::span<const std::byte> body) {
  Failure failure;
  wire::Reader reader(body);
  reader(failure);
  if (!reader.intact()) throw Error(Errc::launch, "join: a rank sent a malformed answer");
  throw Error(failure.code, failure.text);
}

void TcpBootstrap::serve_outgoing(Relative& relative) {
  tcp::Connection& out = relative.out;
  if (out.state() == ConnectionState::connecting) return note_attempt(relative, out.greet());
  out.flush(no_completions_);
  const bool ended = out.reader.fill(out.socket()).end.has_value();
  const auto frame = out.reader.next();
  if (frame && frame->header.kind == FrameKind::failure) throw_failure(frame->body);
  if (!ended && !frame) return;
  out.close(no_completions_);
  relative.gone_since = steady_now();
}

void TcpBootstrap::receive(Relative& relative) {
  const bool ended = relative.in.reader.fill(relative.in.socket()).end.has_value();
  while (const auto frame = relative.in.reader.next()) {
    const FrameKind kind = frame->header.kind;
    if (frame->stage != tcp::FrameReader::Frame::Stage::whole)
      throw Error(Errc::launch, "join: a rank sent a malformed answer");
    if (kind == FrameKind::failure) throw_failure(frame->body);
    if (kind == FrameKind::overdue) announce_overdue();
    if (kind == FrameKind::packet) relative.values.emplace(frame->body.begin(), frame->body.end());
  }
  if (ended) relative.in.close(no_completions_);
}

void TcpBootstrap::check_time() {
  const Time now = steady_now();
  const bool may_retry = now >= next_attempts_;
  if (may_retry) next_attempts_ = now + longest_step;
  for (Relative& relative : relatives_) {
    if (may_retry && relative.out.state() == ConnectionState::resting) connect(relative);
    // If it gave up, its reason is on the connection that it made.
    if (relative.in.state() == ConnectionState::unused &&
        now >= saturating_add(relative.gone_since, 4 * longest_step)) {
      throw Error(Errc::launch,
                  fmt::format("join: {} has no endpoint at that address. Its process has ended or has given up, the "
                              "address is of an earlier world, or TOWLINE_INTERFACE must name another interface there",
                              name_of(relative.in.peer)));
    }
  }

  if (now >= saturating_add(began_, timeout_)) announce_overdue();
  if (now < warn_at_ && overdue_since_ == never) return;
  const std::string missing = missing_relatives();
  if (now >= warn_at_ && !missing.empty())
    log_.write(LogLevel::warning, fmt::format("join has waited {} for {}", seconds(now - began_), missing));
  if (now >= warn_at_) warn_at_ = never;
  if (overdue_since_ == never) return;
  if (!missing.empty())
    throw Error(Errc::timeout, fmt::format("join timed out, as rank {} still waited for {}", rank, missing));
  if (now >= overdue_since_ + grace)
    throw Error(Errc::timeout, fmt::format("join timed out on rank {}: a rank came, but has stopped answering", rank));
}

/// The rank that is missing may be far away in the tree, and only its own relatives know.
void TcpBootstrap::announce_overdue() {
  if (overdue_since_ != never) return;
  overdue_since_ = steady_now();
  for (Relative& relative : relatives_) send(relative, FrameKind::overdue, {});
}

std::string TcpBootstrap::missing_relatives() const {
  std::vector<std::string> names;
  for (const Relative& relative : relatives_) {
    const bool reached = !relative.out.is_being_made();
    if (reached && relative.in.state() != ConnectionState::unused) continue;
    const std::string cause = relative.error != 0 ? std::generic_category().message(relative.error) : "no answer";
    names.push_back(name_of(relative.in.peer) +
                    (reached ? ", which has not called join"
                             : ", which cannot be reached (" + cause + "): TOWLINE_INTERFACE chooses the address"));
  }
  return fmt::format("{}", fmt::join(names, "; "));
}

std::string TcpBootstrap::name_of(int peer) const {
  return fmt::format("rank {} ({})", peer, wiring_.addresses[peer].socket.text());
}

/// A relative that has yet to call `join` finds it waiting in its kernel.
void TcpBootstrap::pass_on(const Error& error) {
  for (Relative& relative : relatives_) {
    relative.in.abandon(no_completions_);
    if (relative.out.state() == ConnectionState::resting) relative.out.close(no_completions_);
    send(relative, FrameKind::failure, body_of(error));
  }
  // Where lists differ, a process may come that is no relative by this one's.
  const Time earliest_end = steady_now() + (error.code() == Errc::mismatch ? grace / 2 : Time{});
  const Time latest_end = steady_now() + grace;
  for (; steady_now() < (all_sent() ? earliest_end : latest_end); std::this_thread::sleep_for(1ms)) {
    answer_arrivals(error);
    for (Relative& relative : relatives_) {
      if (relative.out.state() == ConnectionState::connecting) note_attempt(relative, relative.out.greet());
      if (relative.out.state() == ConnectionState::resting) relative.out.close(no_completions_);
      relative.out.flush(no_completions_);
    }
  }
}

/// This is the only frame that goes against a connection's direction.
void TcpBootstrap::answer_arrivals(const Error& error) {
  wiring_.acceptor->poll(arrivals_);
  const std::vector<std::byte> body = body_of(error);
  for (const tcp::Acceptor::Arrival& arrival : std::exchange(arrivals_, {})) {
    tcp::FrameWriter answer;
    answer.push(FrameKind::failure, body);
    answer.flush(arrival.socket.get(), no_completions_);
  }
}

void TcpBootstrap::finish(std::map<int, PrivateDescriptor> neighbours) {
  for (Relative& relative : relatives_) {
    relative.in.close(no_completions_);
    relative.out.close(no_completions_);
  }
  relatives_.clear();
  bodies_.clear();
  wiring_.sockets.remove(wiring_.acceptor->descriptor());
  wiring_.neighbours = std::move(neighbours);
}

std::unique_ptr<RemoteTransport> TcpBootstrap::make_transport(Context& context) {
  return std::make_unique<tcp::TcpTransport>(context, std::move(wiring_), Outbox::packet_bytes(context.config));
}

}  // namespace towline
