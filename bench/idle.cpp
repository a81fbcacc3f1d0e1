// What a runtime costs while nothing moves.

#include <algorithm>
#include <array>
#include <ctime>
#include <thread>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "work.hpp"

namespace bench {
namespace {

/// Never inlined, so that every contender runs the same instructions.
[[gnu::noinline]] void multiply(std::size_t products) {
  constexpr std::size_t n = 48;
  alignas(64) std::array<float, n * n> a{};
  alignas(64) std::array<float, n * n> product{};
  a.fill(0.5F);
  for (std::size_t repeat = 0; repeat < products; ++repeat) {
    asm volatile("" : : "r"(a.data()), "r"(product.data()) : "memory");
    for (std::size_t i = 0; i < n; ++i) {
      std::array<float, n> row{};
      for (std::size_t k = 0; k < n; ++k) {
        for (std::size_t j = 0; j < n; ++j) row[j] += a[i * n + k] * a[k * n + j];
      }
      std::copy(row.begin(), row.end(), &product[i * n]);
    }
    asm volatile("" : : "r"(product.data()) : "memory");
  }
}

/// The share of a core that all of this process's threads use during `step`.
template <class F>
double cpu_share(const Turn& turn, F step) {
  std::clock_t used = 0;
  const double seconds = turn.time([&] {
    const std::clock_t start = std::clock();
    step();
    used = std::clock() - start;
  });
  return static_cast<double>(used) / CLOCKS_PER_SEC / seconds;
}

void doze(double seconds) { std::this_thread::sleep_for(std::chrono::duration<double>(seconds)); }

void report_cpu(const Contest& contest) {
  const Job& job = contest.job;
  const double seconds = contest.settings.seconds;
  // Each leading rank keeps its partner waiting.
  const auto waiting = [&](const Turn& turn) {
    int word = job.rank();
    const towline::Buffer buffer{&word, 1};
    const int peer = job.partner();
    const double share = cpu_share(turn, [&] {
      if (job.leads()) doze(seconds);
      if (turn.library == Library::mpi) {
        check(job.leads() ? MPI_Send(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD)
                          : MPI_Recv(&word, 1, MPI_INT, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
      } else if (job.leads()) {
        turn.world.send(buffer, peer).get();
      } else {
        turn.world.recv(buffer, peer).get();
      }
    });
    return Sample{{share}, word != std::min(job.rank(), peer) ? 1U : 0U};
  };
  const auto resting = [&](const Turn& turn) { return Sample{{cpu_share(turn, [&] { doze(seconds); })}}; };
  for (const Result& result : contest.run({{"Towline: CPU, waiting in a receive", Library::towline, waiting},
                                           {"Towline: CPU, nothing pending", Library::towline, resting},
                                           {"MPI_Recv: CPU, waiting", Library::mpi, waiting}})) {
    contest.report.add({static_cast<std::size_t>(job.size()), result.name, result[0], Unit::share, result.wrong});
  }
}

/// One way, which takes a clock that both ranks read.
void report_waking(const Contest& contest) {
  const Job& job = contest.job;
  const auto woken = [&](const Turn& turn) {
    using Clock = std::chrono::steady_clock;
    Series delays;
    for (int i = 0; i < std::max(1, static_cast<int>(10 * contest.settings.seconds)); ++i) {
      turn.barrier();
      if (job.leads()) doze(0.05);
      Clock::time_point sent = Clock::now();
      const towline::Buffer stamp{&sent, 1};
      if (job.leads()) {
        turn.world.send(stamp, job.partner()).get();
      } else {
        turn.world.recv(stamp, job.partner()).get();
      }
      delays.push_back(job.leads() ? 0 : std::chrono::duration<double>(Clock::now() - sent).count());
    }
    return Sample{{median(delays)}};
  };
  const Result result = contest.run({{"Towline: a message after 50 ms of waiting", Library::towline, woken}}).front();
  contest.report.add({static_cast<std::size_t>(job.size()), result.name, result[0]});
}

/// The others' progress threads have long been asleep when the last rank comes, and each is needed many times in turn.
void report_late_joining(const Contest& contest) {
  const Job& job = contest.job;
  const auto joined_after = [&](double delay) {
    return [&, delay](const Turn& turn) {
      std::vector<float> data(std::size_t{16384} * job.size());
      Series times;
      for (int i = 0; i < std::max(1, static_cast<int>(10 * contest.settings.seconds)); ++i) {
        turn.barrier();
        if (job.rank() == 0) doze(delay);
        const Stopwatch stopwatch;
        turn.world.all_reduce(data, towline::Op::sum).get();
        times.push_back(job.rank() == 0 ? stopwatch.seconds() : 0);
      }
      return Sample{{median(times)}};
    };
  };
  for (const Result& result :
       contest.run({{"all_reduce, 64 KiB a rank, at once", Library::towline, joined_after(0)},
                    {"the same for a rank that is 50 ms late", Library::towline, joined_after(0.05)}})) {
    contest.report.add({static_cast<std::size_t>(job.size()), result.name, result[0]});
  }
}

/// Matrix products lose half their speed in spells when the core's other hardware thread is busy. So there are many
/// short rounds, and only neighbouring turns are compared.
void report_slowdown(const Contest& contest) {
  const double seconds = contest.settings.seconds / 50;
  const std::size_t products = amount_for(seconds, multiply);
  const auto multiplying = [&](const Turn& turn) {
    turn.barrier();
    multiply(products);  // Meanwhile the progress thread settles down.
    const Stopwatch stopwatch;
    multiply(products);
    return Sample{{stopwatch.seconds()}};
  };
  const auto listening = [&](const Turn& turn) {
    const auto listener = turn.world.recv_message(towline::any_source);
    Sample sample = multiplying(turn);
    listener.cancel();
    return sample;
  };
  Settings many = contest.settings;
  many.rounds *= 10;
  const auto results =
      Contest{contest.job, many, contest.report}.run({{"beside an idle runtime", Library::towline, multiplying},
                                                      {"with no runtime", Library::mpi, multiplying},
                                                      {"beside a pending receive", Library::towline, listening}});
  const auto x = static_cast<std::size_t>(contest.job.size());
  for (const Result& result : results) contest.report.add({x, "multiplying " + result.name, result[0]});
  for (const Result& result : {results[0], results[2]}) {
    const Series slowdown =
        combine(result[0], results[1][0], [](double with, double without) { return with / without - 1; });
    contest.report.add({x, "slowdown " + result.name, slowdown, Unit::share});
  }
}

}  // namespace

void idle(const Contest& contest) {
  contest.report.table("idle", "ranks", "the share of a core that a rank uses, and the time of fixed matrix products");
  report_cpu(contest);
  if (contest.job.hosts() == 1) report_waking(contest);
  report_late_joining(contest);
  report_slowdown(contest);
}

}  // namespace bench
