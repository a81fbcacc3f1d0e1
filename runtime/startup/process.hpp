#pragma once

#include <memory>

#include <towline/runtime.hpp>

// What all the runtimes of a process share: MPI's start and end, and the exit. Runtimes that are still alive then are
// shut down first, as are those on MPI when the program calls MPI_Finalize.
namespace towline::process {

/// Starts MPI unless the program has, and checks that it can do what `config` asks. Throws `launch`.
void start_mpi(const Config& config, bool on_world);

/// Whether this process, or one that it was forked from, has had a runtime on MPI.
bool has_used_mpi();

/// Registers the handlers that end the runtimes at exit.
void watch_for_exit();

/// Registers the handler for a failing `exit` on a thread that has never used the library. Call it after constructing a
/// runtime: the handler then runs before a static runtime's destructor, which would wait for the other ranks.
void watch_for_failing_exit();

/// Registers a handler that shuts the runtimes down if operations on a GPU are pending at exit. Call it once CUDA is in
/// use: the handler then runs before CUDA's own, after which no data can leave a GPU.
void watch_for_cuda_exit();

/// A runtime has shut down without a rank. `MPI_Finalize` waits for all, so at exit it gets no longer than `limit`.
void note_lost_rank(std::chrono::nanoseconds limit);

void add(const std::shared_ptr<detail::Core>& core);
/// Returns whether it was the last.
bool remove(const detail::Core& core);

}  // namespace towline::process
