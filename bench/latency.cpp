// The one-way time of a message, and the least that any design with a progress thread could take.

#include <atomic>
#include <thread>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

/// Half the time of `round_trip(out, in)`.
template <class F>
Sample ping_pong(const Job& job, const Turn& turn, std::size_t count, F round_trip) {
  std::vector<float> out(count);
  std::vector<float> in(count);
  Pattern::of_rank(job.rank()).fill(out);
  round_trip(out, in);
  Pattern::blank().fill(in);
  const double seconds = turn.time_each([&] { round_trip(out, in); });
  return {{seconds / 2}, Pattern::of_rank(job.partner()).count_wrong(in)};
}

Sample with_towline(const Job& job, const Turn& turn, std::size_t count) {
  // The answering rank does not wait for its answer to leave before it posts the next receive, so that only the
  // hand-offs on the message's own way are timed.
  towline::Future<void> sent;
  std::vector<float> answer(count);
  Pattern::of_rank(job.rank()).fill(answer);
  Sample sample = ping_pong(job, turn, count, [&](std::vector<float>& out, std::vector<float>& in) {
    const auto received = turn.world.recv(in, job.partner());
    if (job.leads()) sent = turn.world.send(out, job.partner());
    received.get();
    if (sent.valid()) sent.get();
    if (!job.leads()) sent = turn.world.send(answer, job.partner());
  });
  sent.get();
  return sample;
}

Sample with_mpi(const Job& job, const Turn& turn, std::size_t count) {
  const int n = static_cast<int>(count);
  return ping_pong(job, turn, count, [&](std::vector<float>& out, std::vector<float>& in) {
    if (job.leads()) check(MPI_Send(out.data(), n, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD));
    check(MPI_Recv(in.data(), n, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
    if (!job.leads()) check(MPI_Send(out.data(), n, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD));
  });
}

/// Two threads under the rank's binding pass a flag to and fro. They yield while they wait, which is the quickest way
/// when they share a core, and close to it when they do not.
Sample hand_off(const Turn& turn) {
  std::atomic<bool> theirs = false;
  const std::jthread other([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      if (theirs.load(std::memory_order_acquire)) theirs.store(false, std::memory_order_release);
      std::this_thread::yield();
    }
  });
  const double seconds = turn.time_each([&] {
    theirs.store(true, std::memory_order_release);
    while (theirs.load(std::memory_order_acquire)) std::this_thread::yield();
  });
  return {{seconds / 2}};
}

}  // namespace

void latency(const Contest& contest) {
  const Job& job = contest.job;
  Report& report = contest.report;
  report.table("latency", "bytes", "half a round trip. The floor is MPI's latency plus two thread hand-offs");
  for (const std::size_t bytes : contest.settings.sizes) {
    const std::size_t count = bytes / sizeof(float);
    const auto results = contest.run_iterated({
        {"Towline", Library::towline, [&](const Turn& turn) { return with_towline(job, turn, count); }},
        {"MPI_Send", Library::mpi, [&](const Turn& turn) { return with_mpi(job, turn, count); }},
        {"one thread hand-off", Library::mpi, hand_off},
    });
    const Series floor = combine(results[1][0], results[2][0], [](double mpi, double hand) { return mpi + 2 * hand; });
    contest.compare(bytes, {results[0], results[1]});
    report.add({bytes, results[2].name, results[2][0]});
    report.add({bytes, "floor", floor});
    report.add({bytes, "Towline / floor", ratio(results[0][0], floor), Unit::ratio});
  }
}

}  // namespace bench
