#pragma once

// Where Towline meets the program's own MPI calls. A program that includes this header links MPI itself.

#include <mpi.h>

#include <functional>

#include <towline/towline.hpp>

namespace towline::mpi {

/// A runtime whose world is the ranks of the intracommunicator `communicator`, all of which call this together. It
/// works on a duplicate, so the program may go on using `communicator`, or free it.
[[nodiscard]] TOWLINE_API Runtime start(MPI_Comm communicator, const Config& config = {});

/// Runs `call` on the progress thread of `comm`'s runtime, once `options.after` has fired and all earlier such calls
/// have run. `call` starts one nonblocking MPI operation, stores its request, and returns MPI's return code; it must
/// not block. The future is ready when that request completes.
///
/// Towline does not see the buffers, so `after` is nothing by default. MPI cannot give up an operation: if a timeout
/// passes after the call has run, and the request is still open `Config::abort_after` later, the job is aborted.
TOWLINE_API Future<void> submit(const Comm& comm, std::function<int(MPI_Request*)> call, const Options& options = {});

}  // namespace towline::mpi
