#include "runtime/startup/handshake.hpp"

#include <array>

#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {

Communicator::Communicator(MPI_Comm parent, const Config& config, const Log& log) : log_(log) {
  int between_groups = 0;
  check_mpi(MPI_Comm_test_inter(parent, &between_groups), "MPI_Comm_test_inter");
  if (between_groups != 0) {
    throw Error(Errc::invalid_argument,
                "mpi::start: this is an intercommunicator; join its groups with MPI_Intercomm_merge");
  }

  const auto warn = [&] {
    log.write(LogLevel::warning, "start-up has waited " + seconds(config.report_after) +
                                     " for the other ranks: every rank must construct a Runtime");
  };
  check_mpi(call_with_alarm([&] { return MPI_Comm_dup(parent, &handle_); }, config.report_after, warn), "MPI_Comm_dup");
  check_mpi(MPI_Comm_set_errhandler(handle_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
}

Communicator::~Communicator() {
  if (handle_ == MPI_COMM_NULL) return;
  const int code = MPI_Comm_free(&handle_);
  if (code != MPI_SUCCESS) log_.write(LogLevel::warning, mpi_error_text("MPI_Comm_free", code));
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

void compare_settings(MPI_Comm communicator, const Config& config) {
  static constexpr std::array names{"the protocol version",           "TOWLINE_EAGER_BYTES",
                                    "TOWLINE_CREDIT_BYTES",           "TOWLINE_CHUNK_BYTES",
                                    "TOWLINE_SMALL_COLLECTIVE_BYTES", "TOWLINE_NODE_AWARE"};
  // The length must be the same in every version, or versions could not be compared. Hence the room to spare.
  using Values = std::array<std::uint64_t, 16>;
  const Values mine{protocol_version,
                    config.eager_bytes,
                    config.credit_bytes,
                    config.chunk_bytes,
                    config.small_collective_bytes,
                    config.node_aware ? 1U : 0U};
  const std::vector<Values> all = from_every_rank(communicator, mine);

  for (std::size_t i = 0; i < names.size(); ++i) {
    for (std::size_t rank = 1; rank < all.size(); ++rank) {
      if (all[rank][i] == all[0][i]) continue;
      throw Error(Errc::mismatch, fmt::format("ranks disagree about {}: it is {} on rank 0, but {} on rank {}",
                                              names[i], all[0][i], all[rank][i], rank));
    }
  }
}

}  // namespace towline
