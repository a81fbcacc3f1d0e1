#pragma once

#include <mpi.h>

#include <future>
#include <thread>
#include <vector>

#include <towline/config.hpp>

#include "progress/base/log.hpp"
#include "progress/base/time.hpp"
#include "progress/transport/mpi/check.hpp"

namespace towline {

/// The runtime's own duplicate of a communicator, on which errors are returned.
class Communicator {
 public:
  /// A collective call. It warns if the other ranks keep it waiting.
  Communicator(MPI_Comm parent, const Config& config, const Log& log);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  [[nodiscard]] MPI_Comm handle() const { return handle_; }
  /// Leaves it unfreed. A lost rank may still send on it, and MPI would hand that to the next user of its id.
  void leak() { handle_ = MPI_COMM_NULL; }

 private:
  MPI_Comm handle_ = MPI_COMM_NULL;
  const Log& log_;
};

/// Makes a blocking MPI call, and returns its code. If the call lasts for `limit`, another thread runs `when_late`.
int call_with_alarm(auto call, Time limit, auto when_late) {
  if (limit == never) return call();
  std::promise<void> returned;
  const std::jthread alarm([&, done = returned.get_future()] {
    if (done.wait_for(limit) == std::future_status::timeout) when_late();
  });
  const int code = call();
  returned.set_value();
  return code;
}

int rank_in(MPI_Comm communicator);
int size_of(MPI_Comm communicator);

/// A collective call, for a trivially copyable value.
template <class T>
std::vector<T> from_every_rank(MPI_Comm communicator, const T& mine) {
  std::vector<T> all(size_of(communicator));
  check_mpi(MPI_Allgather(&mine, sizeof mine, MPI_BYTE, all.data(), sizeof mine, MPI_BYTE, communicator),
            "MPI_Allgather");
  return all;
}

/// A collective call. Throws `mismatch` on every rank unless all have the same protocol and wire settings.
void compare_settings(MPI_Comm communicator, const Config& config);

}  // namespace towline
