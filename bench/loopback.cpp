// A joined world with shared memory off, beside the least that TCP can take: a bare socket that is polled.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <span>
#include <system_error>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

int checked_call(long result) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), "the bare socket");
  return static_cast<int>(result);
}

/// A connection to the partner.
class BareSocket {
 public:
  explicit BareSocket(const Job& job) {
    sockaddr_in address{.sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t length = sizeof address;
    const int listener = checked_call(socket(AF_INET, SOCK_STREAM, 0));
    checked_call(bind(listener, generic, length));
    checked_call(listen(listener, 1));
    checked_call(getsockname(listener, generic, &length));
    address.sin_port = std::stoi(Job::share(std::to_string(address.sin_port))[job.partner()]);
    socket_ = checked_call(job.leads() ? socket(AF_INET, SOCK_STREAM, 0) : accept(listener, nullptr, nullptr));
    if (job.leads()) checked_call(connect(socket_, generic, length));
    close(listener);
    const int on = 1;
    checked_call(setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  }
  BareSocket(const BareSocket&) = delete;
  BareSocket& operator=(const BareSocket&) = delete;
  ~BareSocket() { close(socket_); }

  void transfer(std::span<float> data, bool sends) const {
    for (std::span<std::byte> rest = std::as_writable_bytes(data); !rest.empty();) {
      const ssize_t bytes = sends ? send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
                                  : recv(socket_, rest.data(), rest.size(), MSG_DONTWAIT);
      if (bytes == 0) throw std::runtime_error("the bare socket was closed");
      if (bytes > 0 || errno != EAGAIN) rest = rest.subspan(checked_call(bytes));
    }
  }

 private:
  int socket_;
};

/// Half the time of a round trip, with `transfer(data, sends)`.
Sample bounce(const Job& job, const Turn& turn, std::size_t count, auto transfer) {
  std::vector<float> out(count);
  std::vector<float> in(count);
  Pattern::of_rank(job.rank()).fill(out);
  const auto round_trip = [&] {
    transfer(job.leads() ? out : in, job.leads());
    transfer(job.leads() ? in : out, !job.leads());
  };
  round_trip();
  Pattern::blank().fill(in);
  const double seconds = turn.time_each(round_trip);
  return {{seconds / 2}, Pattern::of_rank(job.partner()).count_wrong(in)};
}

}  // namespace

void loopback(const Contest& contest) {
  const Job& job = contest.job;
  if (job.hosts() > 1) throw std::invalid_argument("loopback needs all its ranks on one host");
  contest.report.table("loopback", "bytes", "half a round trip over TCP, in a joined world with shared memory off");
  for (const std::size_t bytes : contest.settings.sizes) {
    const std::size_t count = bytes / sizeof(float);
    const auto with_towline = [&](const Turn& turn) {
      const towline::Runtime runtime = Job::join({.shared_memory = false, .interface = "lo"});
      const towline::Comm world = runtime.world();
      return bounce(job, {Library::towline, turn.iterations, world}, count, [&](std::span<float> data, bool sends) {
        if (sends) return world.send(data, job.partner()).get();
        world.recv(data, job.partner()).get();
      });
    };
    const auto with_socket = [&](const Turn& turn) {
      const BareSocket socket(job);
      return bounce(job, turn, count, [&](std::span<float> data, bool sends) { socket.transfer(data, sends); });
    };
    // Neither turn gets the job's runtime, which shares memory.
    contest.compare(
        bytes,
        contest.run_iterated({{"Towline", Library::mpi, with_towline}, {"bare socket", Library::mpi, with_socket}}),
        static_cast<double>(bytes));
  }
}

}  // namespace bench
