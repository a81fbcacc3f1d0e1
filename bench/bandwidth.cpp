// Large point-to-point transfers: their speed, and what they do to a small message beside them.

#include <algorithm>
#include <span>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

/// Bounds the buffers of the messages in flight, but for the two that make a window.
constexpr std::size_t window_bytes = 32 << 20;

/// Sends `data` or receives it, in the direction from the leading rank to its partner unless `back` is set.
towline::Future<void> start(const Job& job, const towline::Comm& comm, std::span<float> data, bool back = false) {
  if (job.leads() != back) return comm.send(data, job.partner());
  return comm.recv(data, job.partner());
}

void start(const Job& job, std::span<float> data, int tag, MPI_Request* request) {
  const int count = static_cast<int>(data.size());
  check(job.leads() ? MPI_Isend(data.data(), count, MPI_FLOAT, job.partner(), tag, MPI_COMM_WORLD, request)
                    : MPI_Irecv(data.data(), count, MPI_FLOAT, job.partner(), tag, MPI_COMM_WORLD, request));
}

/// The same with a blocking call.
void transfer(const Job& job, const Turn& turn, std::span<float> data, bool back = false) {
  if (turn.library == Library::towline) return start(job, turn.world, data, back).get();
  const int count = static_cast<int>(data.size());
  check(job.leads() != back
            ? MPI_Send(data.data(), count, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD)
            : MPI_Recv(data.data(), count, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

void prepare(const Job& job, std::span<float> data) {
  (job.leads() ? Pattern::of_rank(0) : Pattern::blank()).fill(data);
}

/// The time of a window of messages, which divide `data` between them.
Sample stream(const Job& job, const Turn& turn, std::span<float> data, std::size_t window) {
  const std::size_t count = data.size() / window;
  std::vector<towline::Future<void>> futures;
  std::vector<MPI_Request> requests(window);
  const auto move_window = [&] {
    if (window == 1) return transfer(job, turn, data);
    if (turn.library == Library::towline) {
      for (std::size_t i = 0; i < window; ++i)
        futures.push_back(start(job, turn.world, data.subspan(i * count, count)));
      for (; !futures.empty(); futures.pop_back()) futures.back().get();
    } else {
      for (std::size_t i = 0; i < window; ++i) start(job, data.subspan(i * count, count), 0, &requests[i]);
      check(MPI_Waitall(static_cast<int>(window), requests.data(), MPI_STATUSES_IGNORE));
    }
  };
  prepare(job, data);
  move_window();
  const std::uint64_t wrong = Pattern::of_rank(0).count_wrong(data);
  // The slowest rank's time counts, so a send that was merely buffered gains nothing.
  const double seconds = turn.time_each_anew([&] { prepare(job, data); }, move_window);
  return {{seconds}, wrong + Pattern::of_rank(0).count_wrong(data)};
}

enum Figure : std::uint8_t { alone, beside, worst, whole };

/// Round trips of a small message, until the leading rank finds `finished()` true. The others only answer.
template <class F>
Series round_trips(const Job& job, const Turn& turn, F finished) {
  Series seconds;
  for (float last = 0; last == 0;) {
    if (job.leads() && finished()) last = 1;
    const Stopwatch stopwatch;
    transfer(job, turn, {&last, 1});
    transfer(job, turn, {&last, 1}, true);
    // The last one only ends the loop.
    if (last == 0 || seconds.empty()) seconds.push_back(job.leads() ? stopwatch.seconds() : 0);
  }
  return seconds;
}

/// What the round trips run beside.
enum class Load : bool { message, sum };

Sample ping_beside(const Job& job, const Turn& turn, std::span<float> data, Load load) {
  const bool sums = load == Load::sum;
  if (sums) {
    Pattern::of_rank(job.rank()).fill(data);
  } else {
    prepare(job, data);
  }
  turn.barrier();
  const Series quiet = round_trips(job, turn, [left = 1000]() mutable { return --left == 0; });
  Series busy;
  const double seconds = turn.time([&] {
    if (turn.library == Library::towline) {
      const towline::Comm channel = turn.world.channel("large");
      const towline::Future<void> large = sums ? channel.all_reduce(data, towline::Op::sum) : start(job, channel, data);
      busy = round_trips(job, turn, [&] { return large.ready(); });
      large.get();
    } else {
      MPI_Request large = MPI_REQUEST_NULL;
      if (sums) {
        check(MPI_Iallreduce(MPI_IN_PLACE, data.data(), static_cast<int>(data.size()), MPI_FLOAT, MPI_SUM,
                             MPI_COMM_WORLD, &large));
      } else {
        start(job, data, 1, &large);
      }
      busy = round_trips(job, turn, [&] {
        int done = 0;
        check(MPI_Test(&large, &done, MPI_STATUS_IGNORE));
        return done != 0;
      });
      check(MPI_Wait(&large, MPI_STATUS_IGNORE));
    }
  });
  const Pattern expected = sums ? Pattern::of_sum(job.size()) : Pattern::of_rank(0);
  return {{median(quiet), median(busy), std::ranges::max(busy), seconds}, expected.count_wrong(data)};
}

}  // namespace

void bandwidth(const Contest& contest) {
  contest.report.table("bandwidth", "bytes", "the time per message in one direction, one at a time and in windows");
  for (const std::size_t bytes : contest.settings.sizes) {
    const auto compare = [&](std::size_t window, const std::string& towline, const std::string& mpi) {
      std::vector<float> data(bytes / sizeof(float) * window);
      const auto take = [&](const Turn& turn) { return stream(contest.job, turn, data, window); };
      auto results = contest.run_iterated({{towline, Library::towline, take}, {mpi, Library::mpi, take}});
      for (Result& result : results) result.figures = {scaled(result[0], 1.0 / static_cast<double>(window))};
      contest.compare(bytes, results, static_cast<double>(bytes));
    };
    compare(1, "Towline", "MPI_Send");
    const std::size_t window = std::min(std::max<std::size_t>(window_bytes / bytes, 2), contest.settings.window);
    if (window > 1) compare(window, "Towline in windows", "MPI_Isend in windows");
  }
}

static void report_round_trips(const Contest& contest, Load load) {
  Report& report = contest.report;
  for (const std::size_t bytes : contest.settings.sizes) {
    std::vector<float> data(bytes / sizeof(float));
    const auto take = [&](const Turn& turn) { return ping_beside(contest.job, turn, data, load); };
    const auto results = contest.run({{"Towline", Library::towline, take}, {"MPI", Library::mpi, take}});
    for (const Result& result : results) {
      const Result towline = &result == &results.front() ? Result{} : results.front();
      const std::string& name = result.name;
      report.add({bytes, name + ": the transfer", result[whole], Unit::seconds, result.wrong, towline[whole],
                  static_cast<double>(bytes)});
      report.add({bytes, name + ": round trip alone", result[alone], Unit::seconds, {}, towline[alone]});
      report.add({bytes, name + ": typical round trip beside it", result[beside], Unit::seconds, {}, towline[beside]});
      report.add({bytes, name + ": worst round trip beside it", result[worst], Unit::seconds, {}, towline[worst]});
    }
    const auto chunk_bytes = static_cast<double>(std::min(bytes, contest.job.config().chunk_bytes));
    const Series chunk = scaled(results[0][whole], chunk_bytes / static_cast<double>(bytes));
    report.add({bytes, "Towline: typical round trip / a chunk's time", ratio(results[0][beside], chunk), Unit::ratio});
    report.add({bytes, "Towline: worst round trip / a chunk's time", ratio(results[0][worst], chunk), Unit::ratio});
  }
}

void fairness(const Contest& contest) {
  contest.report.table("fairness", "bytes", "round trips of 4 bytes, alone and beside a transfer of this size");
  report_round_trips(contest, Load::message);
  contest.report.table("fairness_sum", "bytes", "the same beside an all-reduce, which fills both directions");
  report_round_trips(contest, Load::sum);
}

}  // namespace bench
