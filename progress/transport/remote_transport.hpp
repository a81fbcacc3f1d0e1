#pragma once

#include "progress/transport/mpi_requests.hpp"
#include "progress/transport/sleeper.hpp"
#include "progress/transport/transport.hpp"

namespace towline {

/// What carries a world beyond shared memory, as the engine's owner sees it: MPI, or TCP.
class RemoteTransport : public Transport, public Sleeper {
 public:
  /// Null unless it is MPI.
  virtual MpiRequests* mpi_requests() { return nullptr; }
  /// For the end of shutdown. Returns whether it has let go of every buffer. From then on `poll` does nothing.
  [[nodiscard]] virtual bool close() = 0;
  /// Ends this process, and under a launcher the job.
  [[noreturn]] virtual void abort() = 0;
};

}  // namespace towline
