#include "runtime/startup/mpi_bootstrap.hpp"

#include "progress/base/text.hpp"
#include "progress/transport/mpi/mpi_transport.hpp"
#include "progress/transport/outbox.hpp"
#include "runtime/startup/process.hpp"

namespace towline {

MpiBootstrap::MpiBootstrap(MPI_Comm parent, const Config& config)
    : Bootstrap(rank_in(parent), size_of(parent), false),
      log_(rank, config.log_level),
      abort_after_(config.abort_after) {
  int between_groups = 0;
  check_mpi(MPI_Comm_test_inter(parent, &between_groups), "MPI_Comm_test_inter");
  if (between_groups != 0) {
    throw Error(Errc::invalid_argument,
                "mpi::start: this is an intercommunicator; join its groups with MPI_Intercomm_merge");
  }

  const auto warn = [&] {
    log_.write(LogLevel::warning, "start-up has waited " + seconds(config.report_after) +
                                      " for the other ranks: every rank must construct a Runtime");
  };
  check_mpi(call_with_alarm([&] { return MPI_Comm_dup(parent, &handle_); }, config.report_after, warn), "MPI_Comm_dup");
  check_mpi(MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
}

MpiBootstrap::~MpiBootstrap() {
  if (handle_ == MPI_COMM_NULL) return;
  const int code = MPI_Comm_free(&handle_);
  if (code != MPI_SUCCESS) log_.write(LogLevel::warning, mpi_error_text("MPI_Comm_free", code));
}

void MpiBootstrap::all_gather(std::span<const std::byte> mine, std::span<std::byte> all) {
  const int bytes = static_cast<int>(mine.size());
  check_mpi(MPI_Allgather(mine.data(), bytes, MPI_BYTE, all.data(), bytes, MPI_BYTE, handle_), "MPI_Allgather");
}

std::unique_ptr<RemoteTransport> MpiBootstrap::make_transport(Context& context) {
  return std::make_unique<MpiTransport>(context, handle_, Outbox::packet_bytes(context.config));
}

void MpiBootstrap::note_lost_rank() {
  handle_ = MPI_COMM_NULL;
  process::note_lost_rank(abort_after_);
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(communicator, &rank), "MPI_Comm_rank");
  return rank;
}

int size_of(MPI_Comm communicator) {
  int size = 0;
  check_mpi(MPI_Comm_size(communicator, &size), "MPI_Comm_size");
  return size;
}

}  // namespace towline
