// What the trace holds once the job is over. TOWLINE_TRACE names it, in the folder where the job starts.

#include <mpi.h>

#include <filesystem>

#include <towline/mpi.hpp>

#include "endings/scenario.hpp"
#include "support/world.hpp"

namespace {

using namespace std::chrono_literals;
using namespace towline;

void use(const Runtime& runtime, const std::string& label) { runtime.world().barrier({.label = label}).get(); }

void trace_after_chdir() {
  {
    const Runtime runtime;
    std::filesystem::create_directory("elsewhere");
    std::filesystem::current_path("elsewhere");
    use(runtime, "first");
  }
  use(Runtime(), "second");
  require(std::filesystem::is_empty("."));
}

/// Rank 1 starts its first runtime when rank 0 has finished one.
void trace_of_a_late_runtime() {
  int level = 0, rank = 0;
  require(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level) == MPI_SUCCESS);
  require(MPI_Comm_rank(MPI_COMM_WORLD, &rank) == MPI_SUCCESS);
  if (rank == 0) use(mpi::start(MPI_COMM_SELF), "first");
  require(MPI_Barrier(MPI_COMM_WORLD) == MPI_SUCCESS);
  if (rank == 1) use(mpi::start(MPI_COMM_SELF), "second");
  require(MPI_Finalize() == MPI_SUCCESS);
}

void trace_of_two_worlds() {
  use(start_world(), "first");
  use(start_world(), "second");
}

void trace_of_an_uncaught_error() {
  const Runtime runtime;
  [&]() noexcept { runtime.world().recv_message(any_source, {.timeout = 1ms, .label = "fatal"}).get(); }();
}

void trace_of_a_failing_exit() {
  const Runtime runtime;
  runtime.world().recv_message(any_source);
  require(runtime.pending().size() == 1);
  std::exit(3);
}

/// MPI may still write to the buffer of a call that has timed out, so the job is aborted.
void trace_of_a_stuck_mpi_call() {
  const Runtime runtime({.report_after = 50ms, .abort_after = 200ms});
  int value = 0;
  const auto never_matched = [&](MPI_Request* request) {
    return MPI_Irecv(&value, 1, MPI_INT, 0, 0, MPI_COMM_SELF, request);
  };
  mpi::submit(runtime.world(), never_matched, {.timeout = 1s}).wait();
}

}  // namespace

int main(int argc, char** argv) {
  return play({{"trace_after_chdir", trace_after_chdir},
               {"trace_of_a_late_runtime", trace_of_a_late_runtime},
               {"trace_of_two_worlds", trace_of_two_worlds},
               {"trace_of_an_uncaught_error", trace_of_an_uncaught_error},
               {"trace_of_a_failing_exit", trace_of_a_failing_exit},
               {"trace_of_a_stuck_mpi_call", trace_of_a_stuck_mpi_call}},
              argc, argv);
}
