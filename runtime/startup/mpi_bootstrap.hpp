#pragma once

#include <mpi.h>

#include <future>
#include <thread>

#include "progress/transport/mpi/check.hpp"
#include "runtime/startup/bootstrap.hpp"

namespace towline {

/// Owns the runtime's duplicate of a communicator, on which errors are returned.
class MpiBootstrap final : public Bootstrap {
 public:
  /// A collective call. It warns if the other ranks keep it waiting.
  MpiBootstrap(MPI_Comm parent, const Config& config);
  ~MpiBootstrap() override;

  /// The launcher sees a death here, so the sockets are closed.
  void finish(std::map<int, PrivateDescriptor> /*neighbours*/) override {}
  std::unique_ptr<RemoteTransport> make_transport(Context& context) override;
  /// Leaves the duplicate unfreed. A lost rank may still send on it, and MPI would hand that to the next user of its
  /// id.
  void note_lost_rank() override;

 private:
  void all_gather(std::span<const std::byte> mine, std::span<std::byte> all) override;

  MPI_Comm handle_ = MPI_COMM_NULL;
  const Log log_;
  const Time abort_after_;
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

}  // namespace towline
