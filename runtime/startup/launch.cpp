#include "runtime/startup/launch.hpp"

#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>

#include "progress/base/text.hpp"
#include "progress/transport/mpi/check.hpp"
#include "runtime/startup/mpi_bootstrap.hpp"

namespace towline::launch {
namespace {

constexpr const char* singletons_hint = "If each is meant to be a world of its own, set TOWLINE_ALLOW_SINGLETONS=true";

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

long number_in(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::strtol(text, nullptr, 10) : 0;
}

/// Whether this MPI can use the PMI server of `srun --mpi=pmi2`. Open MPI can up to version 4, if it was built to.
bool speaks_pmi() {
#ifdef OPEN_MPI
  if (is_set("FLUX_JOB_ID")) return true;  // Inside a step, the PMI server is Flux's.
  int level = 0;
  if (MPI_T_init_thread(MPI_THREAD_MULTIPLE, &level) != MPI_SUCCESS) return true;  // MPI_Init will tell.
  // The tool interface stays open, since Open MPI 5 crashes if it is closed before MPI_Init.
  for (const char* variable : {"pmix_s1_major_version", "pmix_s2_major_version", "pmix_cray_major_version"}) {
    if (int index = 0; MPI_T_cvar_get_index(variable, &index) == MPI_SUCCESS) return true;
  }
  return false;
#else
  return true;
#endif
}

/// Throws `launch` if this unconnected process is one of several tasks of a Slurm step. A command typed in the shell of
/// `srun --pty` is exempt, as the other tasks get no terminal and exit.
void check_alone_in_step(const Config& config) {
  const long tasks = number_in("SLURM_STEP_NUM_TASKS");
  const bool typed_in_shell =
      is_set("SLURM_PTY_PORT") && number_in("SLURM_PROCID") == 0 && number_in("SLURM_TASK_PID") != getpid();
  if (tasks <= 1 || typed_in_shell || config.allow_singletons) return;
  throw Error(Errc::launch,
              fmt::format("srun started {} tasks, but MPI cannot connect them: add --mpi=pmix to srun{}. {}", tasks,
                          is_set("PMI_RANK") ? ", in place of --mpi=pmi2" : "", singletons_hint));
}

/// Such as "Open MPI v4.1.4".
std::string mpi_name() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  check_mpi(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  const std::string all = text.data();
  return all.substr(0, all.find_first_of(",\n"));
}

}  // namespace

void init_mpi(const Config& config) {
  const bool in_step = is_set("SLURM_STEP_ID") || is_set("SLURM_STEP_NUM_TASKS");
  const bool alone =
      in_step && !is_set("PMIX_RANK") && !is_set("OMPI_COMM_WORLD_SIZE") && !(is_set("PMI_RANK") && speaks_pmi());
  if (alone) check_alone_in_step(config);

  // Open MPI 4 aborts in a step that it cannot connect. With this variable hidden, it starts as in a batch script.
  const char* step = alone ? std::getenv("SLURM_STEP_ID") : nullptr;
  const std::string hidden = step != nullptr ? step : "";
  if (step != nullptr) unsetenv("SLURM_STEP_ID");
  int level = 0;
  const int code = MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  if (!hidden.empty()) setenv("SLURM_STEP_ID", hidden.c_str(), 1);
  check_mpi(code, "MPI_Init_thread");
}

void check_world(const Config& config, bool on_world) {
  if (size_of(MPI_COMM_WORLD) > 1 || config.allow_singletons) return;
  // An mpirun inside a step has the last word. MPICH's sets PMI_SIZE as srun does, and MPI_LOCALNRANKS beside it.
  const bool open_mpi_launcher = is_set("OMPI_COMM_WORLD_SIZE");
  if (!open_mpi_launcher && is_set("SLURM_STEP_NUM_TASKS") && !is_set("MPI_LOCALNRANKS")) {
    if (on_world) check_alone_in_step(config);
  } else if (const long size = number_in(open_mpi_launcher ? "OMPI_COMM_WORLD_SIZE" : "PMI_SIZE"); size > 1) {
    throw Error(Errc::launch, fmt::format("mpirun started {} processes, but MPI cannot connect them, so that mpirun is "
                                          "probably another MPI's. This program runs on {}: start it with {}. {}",
                                          size, mpi_name(), TOWLINE_MPIRUN, singletons_hint));
  }
}

}  // namespace towline::launch
