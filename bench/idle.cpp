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

enum Figure : std::uint8_t { waiting, multiplying, nothing_pending, multiplying_with_listener };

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

/// The best of several times. Matrix products lose half their speed in spells when the core's other hardware thread is
/// busy, whereas a runtime's wake-ups are in every sample.
double time_products(const Turn& turn, std::size_t products) {
  double best = turn.time([&] { multiply(products); });
  for (int i = 1; i < 10; ++i) {
    const Stopwatch stopwatch;
    multiply(products);
    best = std::min(best, stopwatch.seconds());
  }
  return best;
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

}  // namespace

void idle(const Contest& contest) {
  const Job& job = contest.job;
  const auto pause = [&] { std::this_thread::sleep_for(std::chrono::duration<double>(contest.settings.seconds)); };
  const std::size_t products = amount_for(contest.settings.seconds / 25, multiply);

  const auto with_towline = [&](const Turn& turn) {
    int word = job.rank();
    const towline::Buffer buffer{&word, 1};
    Sample sample;
    sample.figures.push_back(cpu_share(turn, [&] {
      if (!job.leads()) return static_cast<void>(turn.world.recv(buffer, job.partner()).get());
      pause();
      turn.world.send(buffer, job.partner()).get();
    }));
    sample.wrong = word != std::min(job.rank(), job.partner()) ? 1 : 0;
    sample.figures.push_back(time_products(turn, products));
    sample.figures.push_back(cpu_share(turn, pause));
    const auto listener = turn.world.recv(buffer, towline::any_source);
    sample.figures.push_back(time_products(turn, products));
    listener.cancel();
    listener.wait();
    return sample;
  };
  const auto with_mpi = [&](const Turn& turn) {
    int word = job.rank();
    const double share = cpu_share(turn, [&] {
      if (!job.leads()) return check(MPI_Recv(&word, 1, MPI_INT, job.partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
      pause();
      check(MPI_Send(&word, 1, MPI_INT, job.partner(), 0, MPI_COMM_WORLD));
    });
    return Sample{{share, time_products(turn, products)}, word != std::min(job.rank(), job.partner()) ? 1U : 0U};
  };

  Report& report = contest.report;
  report.table("idle", "ranks", "the share of a core that a rank uses, and the time of fixed matrix multiplications");
  const auto results = contest.run({{"Towline", Library::towline, with_towline}, {"MPI", Library::mpi, with_mpi}});
  const Result& towline = results[0];
  const Result& mpi = results[1];
  const auto x = static_cast<std::size_t>(job.size());
  const auto slowdown = [&](Figure figure) {
    return combine(towline[figure], mpi[multiplying], [](double with, double without) { return with / without - 1; });
  };
  report.add({x, "Towline: CPU, waiting in a receive", towline[waiting], Unit::share, towline.wrong});
  report.add({x, "MPI_Recv: CPU, waiting", mpi[waiting], Unit::share, mpi.wrong});
  report.add({x, "Towline: CPU, nothing pending", towline[nothing_pending], Unit::share});
  report.add({x, "multiplying with no runtime", mpi[multiplying]});
  report.add({x, "multiplying beside an idle runtime", towline[multiplying]});
  report.add({x, "multiplying beside a pending receive", towline[multiplying_with_listener]});
  report.add({x, "slowdown beside an idle runtime", slowdown(multiplying), Unit::share});
  report.add({x, "slowdown beside a pending receive", slowdown(multiplying_with_listener), Unit::share});
}

}  // namespace bench
