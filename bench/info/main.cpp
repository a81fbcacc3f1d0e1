#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <exception>
#include <set>
#include <string>
#include <vector>

#include <towline/runtime.hpp>

#include "gpu.hpp"
#include "job.hpp"
#include "self_test.hpp"

namespace info {
namespace {

using bench::Job;

constexpr const char* usage =
    "Shows how Towline sees a job, tests it, and says what to change. Start it with your job's own launch line.\n"
    "Usage: mpirun -n 2 towline-info [--probe-direct] [--version]\n"
    "  --probe-direct  hands device memory to MPI as TOWLINE_CUDA_DIRECT=1 does, so that a crash happens here\n";

std::string thread_level() {
  int level = 0;
  bench::check(MPI_Query_thread(&level));
  return level == MPI_THREAD_MULTIPLE ? "MPI_THREAD_MULTIPLE" : "below MPI_THREAD_MULTIPLE";
}

bool mpi_claims_cuda() {
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  return query != nullptr && query() != 0;
}

/// Whether two ranks would pin their progress threads to one CPU.
bool progress_threads_collide(const Job& job) {
  const int index = job.config().progress_cpu;
  std::set<std::pair<std::string, int>> taken;
  return index >= 0 && std::ranges::any_of(job.placements(), [&](const bench::Placement& rank) {
           return index < std::ssize(rank.cpus) && !taken.emplace(rank.host, rank.cpus[index]).second;
         });
}

std::vector<std::string> advice(const Job& job, const std::vector<std::string>& gpus,
                                const std::vector<std::string>& libraries) {
  const towline::Config& config = job.config();
  const bool one_cpu = std::ranges::any_of(job.placements(), [](const auto& rank) { return rank.cpus.size() == 1; });
  const auto without_gpu =
      std::ranges::count_if(gpus, [](const std::string& gpu) { return gpu.starts_with("no GPU"); });
  const bool any_gpu = without_gpu < job.size();
  std::vector<std::string> lines;
  const auto say_if = [&](bool condition, const char* text) {
    if (condition) lines.emplace_back(text);
  };
  say_if(job.size() == 1, "There is one rank. For more, start this with mpirun -n N, or srun --mpi=pmix -n N.");
  say_if(std::ranges::count(libraries, libraries.front()) != job.size(),
         "The ranks use different MPI libraries. Load the same one on every host.");
  say_if(job.oversubscribed(),
         "A host has more ranks than CPUs, so they take turns. Start fewer, or ask for more CPUs.");
  say_if(one_cpu && !config.spin,
         "A rank has one CPU, which its progress thread shares with your threads. That works. For lower latency, or\n"
         "    several compute threads, give it more: mpirun --map-by slot:PE=2, or srun --cpus-per-task=2.");
  say_if(one_cpu && config.spin, "TOWLINE_SPIN takes half of a rank's only CPU. Unset it, or give each rank two CPUs.");
  say_if(!one_cpu && config.spin && config.progress_cpu < 0,
         "The progress thread spins but is not pinned. Choose its CPU with TOWLINE_PROGRESS_CPU.");
  say_if(progress_threads_collide(job),
         "TOWLINE_PROGRESS_CPU puts several ranks' progress threads on one CPU. Bind each rank to CPUs of its own.");
  say_if(any_gpu && without_gpu > 0, "Some ranks see no GPU. Check CUDA_VISIBLE_DEVICES, or srun --gpus-per-task.");
  say_if(any_gpu && !config.cuda, "TOWLINE_CUDA is off, so device pointers would be read as host memory. Unset it.");
  say_if(config.cuda_direct,
         "Direct mode is on. Run towline-info --probe-direct with this launch line before you rely on it.");
  say_if(
      any_gpu && !config.cuda_direct && mpi_claims_cuda(),
      "Device data is staged, which works with any MPI. towline-info --probe-direct shows whether direct mode would.");
  return lines;
}

void print_ranks(const Job& job, const std::vector<std::string>& gpus, const std::vector<std::string>& paths) {
  constexpr int most_lines = 64;
  std::printf("Ranks: %d on %zu host(s)\n", job.size(), job.hosts());
  for (int rank = 0; rank < std::min(job.size(), most_lines); ++rank) {
    const bench::Placement& placement = job.placements()[rank];
    std::printf("  rank %d: %s, CPU %s, %s\n", rank, placement.host.c_str(), bench::number_list(placement.cpus).c_str(),
                gpus[rank].c_str());
    std::printf("    path: %s\n", paths[rank].c_str());
  }
  if (job.size() > most_lines) std::printf("  and %d more\n", job.size() - most_lines);
}

void print_settings(const towline::Config& config) {
  const auto defaults = towline::describe({});
  const auto settings = towline::describe(config);
  std::puts("Settings:");
  for (std::size_t i = 0; i < settings.size(); ++i) {
    const std::string changed = settings[i] == defaults[i] ? "" : "  (default: " + defaults[i].second + ")";
    std::printf("  %s=%s%s\n", settings[i].first.c_str(), settings[i].second.c_str(), changed.c_str());
  }
}

void describe_job() {
  const Job job;
  const auto gpus = Job::share(describe_gpus());
  const auto libraries = Job::share(bench::mpi_library());
  const auto paths = Job::share(job.paths());
  if (job.rank() == 0) {
    std::printf("Towline %s\n", std::string(towline::version()).c_str());
    std::printf("MPI: %s, %s, %s CUDA support\n", libraries.front().c_str(), thread_level().c_str(),
                mpi_claims_cuda() ? "claims" : "no");
    print_ranks(job, gpus, paths);
    print_settings(job.config());
    const auto lines = advice(job, gpus, libraries);
    std::puts(lines.empty() ? "Advice: nothing to change" : "Advice:");
    for (const std::string& line : lines) std::printf("  - %s\n", line.c_str());
  }
  // Last, so that the rest is on the screen if it fails.
  const std::string outcome = self_test();
  if (job.rank() == 0) std::printf("Self-test: %s\n", outcome.c_str());
}

}  // namespace
}  // namespace info

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  bool probe = false;
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "--help" || argument == "-h") {
      std::fputs(info::usage, stdout);
      return 0;
    }
    if (argument == "--version") {
      std::printf("Towline %s\n", std::string(towline::version()).c_str());
      return 0;
    }
    if (argument != "--probe-direct") {
      std::fprintf(stderr, "towline-info: unknown argument '%s'\n%s", argument.c_str(), info::usage);
      return 2;
    }
    probe = true;
  }
  try {
    if (probe) {
      info::probe_direct();
    } else {
      info::describe_job();
    }
  } catch (const std::exception& error) {
    std::fprintf(stderr, "towline-info: %s\n", error.what());
    return 1;
  }
}
