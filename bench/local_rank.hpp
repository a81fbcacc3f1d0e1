#pragma once

#include <algorithm>
#include <cstdlib>

namespace bench {

/// This rank's number on its host, as the launcher gives it. It is known before MPI starts.
inline int local_rank() {
  // Slurm's comes last, since the ranks of an mpirun inside a job inherit one value of it.
  for (const char* name : {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"}) {
    if (const char* value = std::getenv(name)) return std::max(0, std::atoi(value));
  }
  return 0;
}

}  // namespace bench
