#pragma once

#include <atomic>
#include <thread>

#include "progress/base/doorbell.hpp"
#include "progress/base/forks.hpp"
#include "progress/base/shared_memory.hpp"

// What all the runtimes of a process share about its threads.
namespace towline {

class Inbox;

/// Names this thread, and lets it use all the process's CPUs, since its creator may be a pinned progress thread.
void become_background_thread(const char* name);

/// Whether all the process's threads take turns on one CPU.
bool has_one_cpu();

/// The inbox of the engine that this thread runs: always for a progress thread, and for a caller while it has one.
inline constinit thread_local const Inbox* consumed_here = nullptr;
inline bool runs_an_engine() { return consumed_here != nullptr; }

/// The threads that are yielding their core as they wait for a future. It publishes nothing.
inline constinit std::atomic<int> yielding_waiters{0};

/// The process's doorbell. It belongs to no inbox, so that whoever has a future can ring it whether or not the
/// runtime still exists.
Doorbell& doorbell();
/// Moves the doorbell into shared memory, for good. Throws `std::system_error`.
const SharedMemory& share_doorbell();

/// The eventfd for `Doorbell::ring_event`, made on first use. It is never read, so it must be watched for edges. Throws
/// `std::system_error`.
int doorbell_event();

void wake_progress_threads();

/// For each round of a loop that polls memory.
inline void relax_cpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Sleeps until `done()`, for about `limit` at most. It is for callers that may not block on a lock or a future.
void poll_for(Time limit, auto done) {
  constexpr Time tick = std::chrono::milliseconds(1);
  for (Time slept{}; slept < limit && !done(); slept += tick) std::this_thread::sleep_for(tick);
}

}  // namespace towline
