#pragma once

#include <memory>

#include <towline/runtime.hpp>

// What all the runtimes of a process share: MPI's start and end. Runtimes that are still alive at exit, or when the
// program calls MPI_Finalize, are shut down first.
namespace towline::process {

/// Starts MPI unless the program has, and checks that it can do what `config` asks. Throws `launch`.
void start_mpi(const Config& config, bool on_world);

/// Exit handlers run in reverse. Called once a static runtime is constructed, this gets ahead of its destructor, which
/// would make a failing rank wait for the others. It is for an `exit` on a thread that has never used the library.
void watch_for_failing_exit();

/// Called once CUDA is in use, this gets ahead of CUDA's own exit handlers, after which nothing can leave a GPU.
/// If operations on a GPU are pending then, the runtimes shut down.
void watch_for_cuda_exit();

/// A runtime has shut down without a rank. `MPI_Finalize` waits for all, so at exit it gets no longer than `limit`.
void note_lost_rank(std::chrono::nanoseconds limit);

void add(const std::shared_ptr<detail::Core>& core);
/// Returns whether it was the last.
bool remove(const detail::Core& core);

}  // namespace towline::process
