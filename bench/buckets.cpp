// A trainer's gradient buckets: how soon the first can be used, and what they do to another channel.

#include <span>

#include <towline/when.hpp>

#include "benchmarks.hpp"
#include "contest.hpp"
#include "pattern.hpp"

namespace bench {
namespace {

enum BucketFigure : std::uint8_t { first_bucket, all_buckets, other_channel };

Sample reduce_buckets(const Job& job, const Turn& turn, std::span<float> data, std::size_t count, bool with_other) {
  const std::size_t length = data.size() / count;
  std::vector<float> other((1 << 20) / sizeof(float));
  Pattern::of_rank(job.rank()).fill(data);
  Pattern::of_rank(job.rank()).fill(other);
  std::vector<towline::Future<void>> futures(count);
  std::vector<MPI_Request> requests(count + 1, MPI_REQUEST_NULL);
  const bool ours = turn.library == Library::towline;
  const auto start = [&](std::span<float> part, MPI_Request& request) {
    check(MPI_Iallreduce(MPI_IN_PLACE, part.data(), static_cast<int>(part.size()), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD,
                         &request));
  };

  Sample sample{{0, 0, 0}};
  sample.figures[all_buckets] = turn.time([&] {
    const Stopwatch since_start;
    for (std::size_t i = 0; i < count; ++i) {
      const std::span<float> part = data.subspan(i * length, length);
      if (ours) {
        futures[i] = turn.world.all_reduce(part, towline::Op::sum);
      } else {
        start(part, requests[i]);
      }
    }
    if (ours) {
      futures[0].get();
    } else {
      check(MPI_Wait(requests.data(), MPI_STATUS_IGNORE));
    }
    sample.figures[first_bucket] = since_start.seconds();
    if (with_other) {
      const Stopwatch since_other;
      if (ours) {
        turn.world.channel("other").all_reduce(other, towline::Op::sum).get();
      } else {
        start(other, requests.back());
        check(MPI_Wait(&requests.back(), MPI_STATUS_IGNORE));
      }
      sample.figures[other_channel] = since_other.seconds();
    }
    if (ours) {
      towline::when_all(futures).get();
    } else {
      check(MPI_Waitall(static_cast<int>(count), requests.data(), MPI_STATUSES_IGNORE));
    }
  });
  const Pattern sum = Pattern::of_sum(job.size());
  sample.wrong = sum.count_wrong(data) + (with_other ? sum.count_wrong(other) : 0);
  return sample;
}

}  // namespace

void buckets(const Contest& contest) {
  Report& report = contest.report;
  for (const std::size_t count : contest.settings.counts) {
    report.table(
        "buckets_" + std::to_string(count), "bytes",
        std::to_string(count) + " all-reduces of this size at once. The other 1 MiB starts when the first is ready");
    for (const std::size_t bytes : contest.settings.sizes) {
      std::vector<float> data(bytes / sizeof(float) * count);
      const auto run = [&](bool with_other) {
        const auto take = [&](const Turn& turn) { return reduce_buckets(contest.job, turn, data, count, with_other); };
        return contest.run({{"Towline", Library::towline, take}, {"MPI_Iallreduce", Library::mpi, take}});
      };
      const std::vector<Result> alone = run(false);
      const std::vector<Result> beside = run(true);
      for (std::size_t i = 0; i < alone.size(); ++i) {
        const std::string& name = alone[i].name;
        report.add({bytes, name + ": all", alone[i][all_buckets], Unit::seconds, alone[i].wrong + beside[i].wrong,
                    i > 0 ? alone[0][all_buckets] : Series{}});
        report.add({bytes, name + ": the first, of that time", ratio(alone[i][first_bucket], alone[i][all_buckets]),
                    Unit::share});
        report.add({bytes, name + ": 1 MiB beside them", beside[i][other_channel]});
      }
    }
  }
}

}  // namespace bench
