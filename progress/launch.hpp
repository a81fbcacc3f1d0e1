#pragma once

#include <mpi.h>

#include "progress/base/process_id.hpp"
#include "progress/transport/shm/segment.hpp"

namespace towline {

/// What start-up has found out about the job.
struct Launch {
  MPI_Comm communicator;
  int rank;
  std::span<const int> hosts;  ///< As in `Context`.
  std::span<const ProcessId> processes;
  const shm::Node& node;
  bool oversubscribed;  ///< More ranks than cores share this rank's cores.
};

}  // namespace towline
