// Small messages a second, when several threads of a rank each feed a thread of its partner.

#include <atomic>
#include <latch>
#include <span>
#include <thread>

#include "benchmarks.hpp"
#include "contest.hpp"

namespace bench {
namespace {

using Word = std::uint64_t;
constexpr Word last_window = Word{1} << 63;

/// One thread's way to move a window of one-word messages, and the receiver's acknowledgement of it.
using Mover = std::function<void(std::span<Word> window)>;

Mover towline_mover(const Job& job, const towline::Comm& channel) {
  return [&job, channel, futures = std::vector<towline::Future<void>>()](std::span<Word> window) mutable {
    const int peer = job.partner();
    const std::span<Word> nothing;
    for (Word& word : window) {
      const towline::Buffer buffer{&word, 1};
      futures.push_back(job.leads() ? channel.send(buffer, peer) : towline::Future<void>(channel.recv(buffer, peer)));
    }
    if (job.leads()) futures.emplace_back(channel.recv(nothing, peer));
    // The last one first, so that the thread blocks once, as it does in MPI_Waitall.
    for (; !futures.empty(); futures.pop_back()) futures.back().get();
    if (!job.leads()) channel.send(nothing, peer).get();
  };
}

Mover mpi_mover(const Job& job, MPI_Comm comm) {
  return [&job, comm, requests = std::vector<MPI_Request>()](std::span<Word> window) mutable {
    const int peer = job.partner();
    for (Word& word : window) {
      MPI_Request* request = &requests.emplace_back();
      check(job.leads() ? MPI_Isend(&word, 1, MPI_UINT64_T, peer, 0, comm, request)
                        : MPI_Irecv(&word, 1, MPI_UINT64_T, peer, 0, comm, request));
    }
    if (job.leads()) check(MPI_Irecv(nullptr, 0, MPI_BYTE, peer, 0, comm, &requests.emplace_back()));
    check(MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE));
    requests.clear();
    if (!job.leads()) check(MPI_Send(nullptr, 0, MPI_BYTE, peer, 0, comm));
  };
}

/// A communicator for one thread, which spares MPI a shared matching lock.
class Duplicate {
 public:
  Duplicate() { check(MPI_Comm_dup(MPI_COMM_WORLD, &comm_)); }
  Duplicate(const Duplicate&) = delete;
  ~Duplicate() {
    if (MPI_Comm_free(&comm_) != MPI_SUCCESS) std::fputs("towline-bench: MPI_Comm_free failed\n", stderr);
  }
  [[nodiscard]] MPI_Comm get() const { return comm_; }

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
};

/// The time per message. Threads start together and send for a fixed time: with a fixed count, either each would finish
/// within one time slice and never contend, or the slowest contender would take minutes.
Sample stream(const Contest& contest, const Turn& turn, const std::vector<Mover>& movers, double seconds) {
  std::atomic<Word> messages = 0;
  std::atomic<std::uint64_t> wrong = 0;
  std::latch start(1);
  Stopwatch stopwatch;
  const auto feed = [&](std::size_t thread) {
    std::vector<Word> window(contest.settings.window);
    const Word first = Word{thread} << 40;
    Word next = first;
    start.wait();
    for (Word last = 0; last == 0; next += window.size()) {
      if (contest.job.leads()) {
        const Word mark = stopwatch.seconds() >= seconds ? last_window : 0;
        for (std::size_t i = 0; i < window.size(); ++i) window[i] = (next + i) | mark;
      }
      movers[thread](window);
      last = window.front() & last_window;
      for (std::size_t i = 0; i < window.size(); ++i) {
        if (window[i] != ((next + i) | last)) ++wrong;
      }
    }
    messages += next - first;
  };

  std::vector<std::thread> threads;
  threads.reserve(movers.size());
  for (std::size_t thread = 0; thread < movers.size(); ++thread) threads.emplace_back(feed, thread);
  turn.barrier();
  stopwatch = {};
  start.count_down();
  for (std::thread& thread : threads) thread.join();
  return {{stopwatch.seconds() / static_cast<double>(messages)}, wrong};
}

Sample take(const Contest& contest, const Turn& turn, std::size_t threads) {
  const std::vector<Duplicate> comms(turn.library == Library::mpi ? threads : 0);
  std::vector<Mover> movers;
  movers.reserve(threads);
  for (std::size_t i = 0; i < threads; ++i) {
    movers.push_back(comms.empty() ? towline_mover(contest.job, turn.world.channel(std::to_string(i)))
                                   : mpi_mover(contest.job, comms[i].get()));
  }
  const Sample warm_up = stream(contest, turn, movers, contest.settings.seconds / 10);
  Sample sample = stream(contest, turn, movers, contest.settings.seconds);
  sample.wrong += warm_up.wrong;
  return sample;
}

Series per_second(Series seconds) {
  for (double& value : seconds) value = 1 / value;
  return seconds;
}

}  // namespace

void rate(const Contest& contest) {
  Report& report = contest.report;
  report.table("rate", "threads",
               "8-byte messages between a pair of ranks, acknowledged every " +
                   std::to_string(contest.settings.window) + ", on a channel or communicator per thread");
  for (const std::size_t threads : contest.settings.threads) {
    const auto with_all = [&](const Turn& turn) { return take(contest, turn, threads); };
    const auto with_one = [&](const Turn& turn) { return take(contest, turn, 1); };
    std::vector<Contender> contenders{{"Towline", Library::towline, with_all},
                                      {"MPI_THREAD_MULTIPLE", Library::mpi, with_all}};
    if (threads > 1) contenders.push_back({"MPI from one thread", Library::mpi, with_one});
    const auto results = contest.run(contenders);
    for (const Result& result : results) {
      const Series towline = &result == &results.front() ? Series{} : per_second(results.front()[0]);
      report.add({threads, result.name, per_second(result[0]), Unit::per_second, result.wrong, towline});
    }
  }
  report.note("MPI's threaded rate depends on its settings: scripts/compare-rate finds the best.");
}

}  // namespace bench
