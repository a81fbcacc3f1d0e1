#pragma once

// Faults that strike inside Towline's own MPI calls, through MPI's profiling interface.

#include <cstddef>

enum class MpiCall { none, isend, irecv, testsome };

/// From now on this call fails with MPI_ERR_INTERN.
void fail_from_now(MpiCall call);

/// Stops this process, as SIGSTOP does, in the middle of a transfer: at this call for a chunk, after a few went
/// through.
void freeze_in_transfer(MpiCall call, std::size_t chunk_bytes);
