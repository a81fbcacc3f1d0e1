// Device memory: Towline beside staging by hand (wait for the stream, copy to pinned memory, blocking MPI, copy back),
// and beside a CUDA-aware MPI. That gets only blocking calls, as Open MPI's nonblocking reductions crash on a GPU.

#include <algorithm>

#include "benchmarks.hpp"
#include "gpu.hpp"
#include "local_rank.hpp"
#include "overlap.hpp"

namespace bench::device {
namespace {

void mpi_sum(float* data, std::size_t count) {
  check(MPI_Allreduce(MPI_IN_PLACE, data, static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD));
}

void mpi_transfer(const Job& job, float* data, std::size_t count) {
  const int n = static_cast<int>(count);
  check(job.leads() ? MPI_Send(data, n, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD)
                    : MPI_Recv(data, n, MPI_FLOAT, job.partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

towline::Future<void> towline_sum(const Turn& turn, const Floats& data, std::size_t count) {
  return turn.world.all_reduce(towline::Buffer{data.device(), count}, towline::Op::sum, {.after = data.stream().get()});
}

void staged_sum(const Floats& data, std::size_t count) {
  data.download(count);
  mpi_sum(data.pinned(), count);
  data.upload(count);
}

void aware_sum(const Floats& data, std::size_t count) {
  data.stream().synchronize();
  mpi_sum(data.device(), count);
}

bool cuda_aware(const Contest& contest) { return contest.settings.cuda_aware.value_or(false); }

/// Starts a table, and says which GPUs it is about.
void start_table(const Contest& contest, const std::string& name, const std::string& description) {
  int gpu = 0;
  cudaDeviceProp properties{};
  check_cuda(cudaGetDevice(&gpu));
  check_cuda(cudaGetDeviceProperties(&properties, gpu));
  std::string identity;
  for (const char byte : properties.uuid.bytes) identity.append(std::to_string(byte)).append(" ");
  std::vector<std::string> identities = Job::share(identity);
  std::ranges::sort(identities);
  const bool shared = std::ranges::adjacent_find(identities) != identities.end();

  contest.report.table(name, "bytes", description);
  contest.report.note(std::string("On ") + properties.name + (shared ? ", SHARED: ranks take turns on one GPU." : "."));
}

/// Towline, staging and CUDA-aware MPI, back to back on a buffer that goes from `before` to `after` in the first call.
struct Race {
  Pattern before;
  Pattern after;
  double bus_factor;
  std::function<void(const Turn&, const Floats&, std::size_t count)> with_towline, staged, aware;
  bool beside_the_bus = false;

  void run(const Contest& contest) const {
    for (const std::size_t bytes : contest.settings.sizes) {
      const std::size_t count = bytes / sizeof(float);
      const Floats data(count);
      const auto timing = [&](const decltype(staged)& call) {
        return [this, &data, count, call](const Turn& turn) {
          data.fill(before, count);
          call(turn, data, count);
          const std::uint64_t wrong = data.count_wrong(after, count);
          return Sample{{turn.time_each([&] { call(turn, data, count); })}, wrong};
        };
      };
      std::vector<Contender> contenders{{"Towline", Library::towline, timing(with_towline)},
                                        {"staging by hand", Library::mpi, timing(staged)}};
      if (cuda_aware(contest)) contenders.push_back({"CUDA-aware MPI", Library::mpi, timing(aware)});
      const auto copy = [&] {
        if (contest.job.leads()) {
          data.download(count);
        } else {
          data.upload(count);
        }
      };
      const auto bus = [&](const Turn& turn) { return Sample{{turn.time_each(copy)}}; };
      if (beside_the_bus) contenders.push_back({"a pinned copy alone", Library::mpi, bus});
      contest.compare(bytes, contest.run_iterated(contenders), bus_factor * static_cast<double>(bytes));
    }
  }
};

}  // namespace

bool select() {
  int gpus = 0;
  const cudaError_t error = cudaGetDeviceCount(&gpus);
  if (error != cudaSuccess || gpus == 0) {
    std::fprintf(stderr, "towline-bench: no usable GPU: %s\n",
                 cudaGetErrorString(error != cudaSuccess ? error : cudaErrorNoDevice));
    return false;
  }
  check_cuda(cudaSetDevice(local_rank() % gpus));
  // This makes the context, which Open MPI's transport for CUDA looks for as it starts.
  check_cuda(cudaFree(nullptr));
  // A kernel's first launch loads it, which must not be timed, nor wait for a transfer's copies.
  const Stream stream;
  stream.launch(1);
  stream.synchronize();
  return true;
}

void overlap(const Contest& contest) {
  start_table(contest, "device_overlap", overlap_description);
  const Stream kernels;
  for (const std::size_t bytes : contest.settings.sizes) {
    const Floats data(bytes / sizeof(float));
    const auto compute = [&](std::size_t work) {
      kernels.launch(work);
      kernels.synchronize();
    };
    const Workload load{bytes / sizeof(float), [&](Pattern pattern, std::size_t count) { data.fill(pattern, count); },
                        [&](Pattern pattern, std::size_t count) { return data.count_wrong(pattern, count); }, compute};
    const auto with_towline = [&](const Turn& turn, std::size_t count, std::size_t work) {
      const auto done = towline_sum(turn, data, count);
      kernels.launch(work);
      done.get();
      kernels.synchronize();
    };
    // A blocking call holds up the launches after it, but not a kernel that is already queued: both orders are shown.
    const auto kernel_last = [&](const Turn&, std::size_t count, std::size_t work) {
      staged_sum(data, count);
      compute(work);
    };
    const auto kernel_first = [&](void (*sum)(const Floats&, std::size_t)) {
      return [&kernels, &data, sum](const Turn&, std::size_t count, std::size_t work) {
        kernels.launch(work);
        sum(data, count);
        kernels.synchronize();
      };
    };
    std::vector<Method> methods{{"Towline", Library::towline, with_towline},
                                {"staging, then kernel", Library::mpi, kernel_last},
                                {"kernel, then staging", Library::mpi, kernel_first(staged_sum)}};
    if (cuda_aware(contest)) methods.push_back({"kernel, then aware MPI", Library::mpi, kernel_first(aware_sum)});
    compare_overlap(contest, load, {"staging by hand", Library::mpi, kernel_last}, methods);
  }
}

void bandwidth(const Contest& contest) {
  start_table(contest, "device_bandwidth", "the time per message in one direction, one at a time");
  const Job& job = contest.job;
  const auto with_towline = [&](const Turn& turn, const Floats& data, std::size_t count) {
    const towline::Buffer buffer{data.device(), count};
    if (job.leads()) return turn.world.send(buffer, job.partner(), {.after = data.stream().get()}).get();
    turn.world.recv(buffer, job.partner(), {.after = data.stream().get()}).get();
  };
  const auto staged = [&](const Turn&, const Floats& data, std::size_t count) {
    if (job.leads()) data.download(count);
    mpi_transfer(job, data.pinned(), count);
    if (!job.leads()) data.upload(count);
  };
  const auto aware = [&](const Turn&, const Floats& data, std::size_t count) {
    data.stream().synchronize();
    mpi_transfer(job, data.device(), count);
  };
  const Pattern sent = Pattern::of_rank(0);
  Race{job.leads() ? sent : Pattern::blank(), sent, 1, with_towline, staged, aware, true}.run(contest);
}

void all_reduce(const Contest& contest) {
  start_table(contest, "device_all_reduce", "float sums back to back, each waited for");
  const Job& job = contest.job;
  Race{Pattern::of_rank(job.rank()),
       Pattern::of_sum(job.size()),
       2.0 * (job.size() - 1) / job.size(),
       [](const Turn& turn, const Floats& data, std::size_t count) { towline_sum(turn, data, count).get(); },
       [](const Turn&, const Floats& data, std::size_t count) { staged_sum(data, count); },
       [](const Turn&, const Floats& data, std::size_t count) { aware_sum(data, count); }}
      .run(contest);
}

void submit(const Contest& contest) {
  start_table(contest, "device_submit",
              "the median time of the call all_reduce, behind a kernel that is still running");
  constexpr int calls = 11;
  constexpr std::size_t kernel_work = 200;
  for (const std::size_t bytes : contest.settings.sizes) {
    const std::size_t count = bytes / sizeof(float);
    const Floats data(count);
    const auto take = [&](const Turn& turn) {
      data.fill(Pattern::of_rank(contest.job.rank()), count);
      towline_sum(turn, data, count).get();
      const std::uint64_t wrong = data.count_wrong(Pattern::of_sum(contest.job.size()), count);
      Series seconds;
      for (int call = 0; call < calls; ++call) {
        data.stream().launch(kernel_work);
        const Stopwatch stopwatch;
        const auto done = towline_sum(turn, data, count);
        seconds.push_back(stopwatch.seconds());
        done.get();
      }
      return Sample{{median(seconds)}, wrong};
    };
    contest.compare(bytes, contest.run({{"Towline", Library::towline, take}}));
  }
}

}  // namespace bench::device
