#include "runtime/startup/process.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "progress/base/exit_hook.hpp"
#include "progress/base/text.hpp"
#include "progress/transport/mpi/check.hpp"
#include "runtime/futures/pool.hpp"
#include "runtime/startup/core.hpp"
#include "runtime/startup/launch.hpp"
#include "runtime/startup/mpi_bootstrap.hpp"

namespace towline::process {
namespace {

struct Shared {
  std::mutex mutex;
  std::vector<std::shared_ptr<detail::Core>> cores;
  bool started_mpi = false;
  std::optional<Time> finalize_limit;  ///< Set once a rank is lost.
  std::atomic_flag exit_watched;       ///< Publishes nothing.
};

Shared& shared() { return of_this_process<Shared>(); }

constinit std::atomic<bool> used_mpi{false};  ///< Publishes nothing.

std::vector<std::shared_ptr<detail::Core>> live_cores() {
  const std::lock_guard lock(shared().mutex);
  return shared().cores;
}

void shut_down(const std::vector<std::shared_ptr<detail::Core>>& cores) {
  // Every runtime is closed before any is waited for, so the order in which ranks made them does not matter.
  for (const auto& core : cores) core->close();
  for (const auto& core : cores) core->shutdown();
}

bool finalized() {
  int flag = 0;
  check_mpi(MPI_Finalized(&flag), "MPI_Finalized");
  return flag != 0;
}

std::optional<Time> finalize_limit() {
  const std::lock_guard lock(shared().mutex);
  return shared().finalize_limit;
}

/// MPI calls this first thing in MPI_Finalize.
int at_finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*extra*/) {
  auto on_mpi = live_cores();
  std::erase_if(on_mpi, [](const auto& core) { return core->joined(); });
  shut_down(on_mpi);
  if (finalize_limit()) std::fputs("[towline] warning: MPI_Finalize waits for every rank, and one is lost\n", stderr);
  return MPI_SUCCESS;
}

/// After `limit` the process exits, since only that makes the launcher end a rank that stays stopped.
void finalize_within(Time limit) {
  const auto end_job = [limit] {
    std::fprintf(stderr, "[towline] error: MPI_Finalize has waited %s for a lost rank. Ending the job.\n",
                 seconds(limit).c_str());
    fcloseall();
    std::_Exit(EXIT_FAILURE);
  };
  check_mpi(call_with_alarm(MPI_Finalize, limit, end_job), "MPI_Finalize");
}

bool exits_cleanly(int status) { return status == 0 && !in_forked_child() && !runs_an_engine(); }

/// Ends an exit that hangs. A static's destructor may join a thread that waits for an operation, which only shutdown
/// would end. But a destructor may also use the runtime, so shutdown begins only once the exiting thread has slept for
/// a while with operations pending. If that thread waits for a future, a peer may just be slow, so it gets longer.
void watch_exit(int status, bool clean, clockid_t cpu_clock, const std::atomic<bool>& waits_for_future) {
  constexpr Time tick = std::chrono::milliseconds(100);
  Time asleep{};
  for (Time used = cpu_time(cpu_clock);;) {
    std::this_thread::sleep_for(tick);
    const auto cores = live_cores();
    if (cores.empty()) return;
    const Time before = std::exchange(used, cpu_time(cpu_clock));
    const bool pending = std::ranges::any_of(cores, [&](const auto& core) {
      return core->inbox().pending() > 0 || (!clean && core->inbox().closed());  // A thread may be in `shutdown`.
    });
    asleep = pending && used - before < tick / 10 ? asleep + tick : Time{};

    if (clean && asleep >= (waits_for_future ? cores.front()->config().report_after : 10 * tick)) {
      for (const auto& core : cores) core->close();
      return;
    }
    // Failing the futures would wake threads that might then exit too, with another status.
    if (!clean && asleep >= 30 * tick) {
      std::fputs("[towline] warning: exit is stuck with operations pending, so its other handlers are skipped\n",
                 stderr);
      fcloseall();
      std::_Exit(status);
    }
  }
}

/// A failing rank must not wait for the others. It leaves MPI unfinished, and the launcher then ends the job.
void as_exit_begins(int status, void* /*unused*/) {
  if (in_forked_child()) return;
  const auto cores = live_cores();
  const bool clean = exits_cleanly(status);
  if (!clean) {
    for (const auto& core : cores) core->abandon();
  }
  clockid_t clock{};
  if (cores.empty() || pthread_getcpuclockid(pthread_self(), &clock) != 0 || shared().exit_watched.test_and_set())
    return;
  try {
    std::thread(watch_exit, status, clean, clock, std::cref(pool::Blocking::of_this_thread())).detach();
  } catch (const std::system_error&) {
    if (clean) shut_down(live_cores());
  }
}

/// The main thread exits by returning, whether or not it has used the library.
[[maybe_unused]] const bool armed_at_load = [] {
  exit_hook::arm();
  return true;
}();

/// With nothing pending on a GPU the runtimes stay, for the program's older exit handlers and statics.
void before_cuda_exits(int status, void* /*unused*/) {
  if (!exits_cleanly(status)) return as_exit_begins(status, nullptr);
  bool needed = false;
  const auto note_gpu_use = [&](const Request& request) { needed |= request.needs_gpu(); };
  for (const auto& core : live_cores())
    core->inspect([&](const EngineStatus& engine) { engine.channels.each_request(note_gpu_use); });
  if (needed) shut_down(live_cores());
}

void at_exit(int status, void* /*unused*/) {
  if (!exits_cleanly(status)) return as_exit_begins(status, nullptr);
  shut_down(live_cores());
  try {
    if (shared().started_mpi && !finalized()) finalize_within(finalize_limit().value_or(never));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "[towline] error: %s\n", error.what());
  }
}

void check_direct_mode(const Config& config) {
  if (!config.cuda_direct) return;
  // Looked up at run time, since not every MPI has it. A yes proves nothing, which is why the mode is opt-in.
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  if (query == nullptr || query() != 0) return;
  throw Error(Errc::launch,
              "TOWLINE_CUDA_DIRECT is set, but this MPI says that it has no CUDA support. Leave it unset: device data "
              "is then staged through pinned memory, which works with any MPI");
}

}  // namespace

void start_mpi(const Config& config, bool on_world) {
  Shared& state = shared();
  const std::lock_guard lock(state.mutex);
  if (finalized()) throw Error(Errc::launch, "MPI has been finalized, and cannot be started again");
  int initialized = 0;
  check_mpi(MPI_Initialized(&initialized), "MPI_Initialized");
  if (initialized == 0) {
    launch::init_mpi(config);
    state.started_mpi = true;
  }

  if (!used_mpi) {
    int key = 0;
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, at_finalize, &key, nullptr), "MPI_Comm_create_keyval");
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr), "MPI_Comm_set_attr");
    // It must run before the handlers that MPI has just registered, even if a joined world has registered it already.
    if (on_exit(at_exit, nullptr) != 0) throw std::bad_alloc();
    used_mpi = true;
  }
  watch_for_exit();

  int level = 0;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  if (level < MPI_THREAD_MULTIPLE) {
    throw Error(
        Errc::launch,
        "MPI is running below MPI_THREAD_MULTIPLE: ask MPI_Init_thread for that level, or let Towline start MPI");
  }
  launch::check_world(config, on_world);
  check_direct_mode(config);
}

bool has_used_mpi() { return used_mpi; }

void watch_for_exit() {
  watch_for_forks();
  static const int registered = on_exit(at_exit, nullptr);
  if (registered != 0) throw std::bad_alloc();
  exit_hook::handler = as_exit_begins;
  exit_hook::arm();
}

void watch_for_failing_exit() {
  static const int registered = on_exit(as_exit_begins, nullptr);
  if (registered != 0) throw std::bad_alloc();
}

void watch_for_cuda_exit() {
  static const int registered = on_exit(before_cuda_exits, nullptr);
  if (registered != 0) throw std::bad_alloc();
}

void note_lost_rank(Time limit) {
  const std::lock_guard lock(shared().mutex);
  shared().finalize_limit = limit;
}

void add(const std::shared_ptr<detail::Core>& core) {
  const std::lock_guard lock(shared().mutex);
  shared().cores.push_back(core);
}

bool remove(const detail::Core& core) {
  const std::lock_guard lock(shared().mutex);
  std::erase_if(shared().cores, [&](const auto& each) { return each.get() == &core; });
  return shared().cores.empty();
}

}  // namespace towline::process
