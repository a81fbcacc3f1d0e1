#pragma once

// What the simulated driver offers tests beyond CUDA's own API. It also reads these when it is initialised:
//
//   CUDA_DEVICE_MAX_CONNECTIONS  in-order hardware queues per GPU, which streams share; by default one per stream
//   CUDA_LAUNCH_BLOCKING         with 1, a copy, a fill or a host function returns only once it has run
//   CUDA_MODULE_LOADING          unless it is EAGER, a kernel's first launch in a context waits for the whole GPU
//   SIMULATED_CUDA_DELAY_US      queued work first waits for a random time, up to this long
//   SIMULATED_CUDA_SEED          seeds those delays

#include <cuda.h>

#include <array>
#include <cstdint>

namespace simulator {

inline constexpr int device_count = 2;
/// A kernel with as many threads as all of them hold fills its GPU. Other kernels then wait, and so do copies within
/// that GPU, which run as kernels.
inline constexpr int multiprocessors = 4;
inline constexpr int threads_per_multiprocessor = 2048;

/// The ways in which a copy can cross the bus.
enum class Way : std::uint8_t { to_pinned, from_pinned, to_registered, from_registered };

struct Counts {
  // Totals since the process started.
  std::array<std::int64_t, device_count> contexts_made{};
  std::int64_t allocations = 0;  ///< Of any kind of memory.
  std::int64_t streams_made = 0;
  std::int64_t events_made = 0;
  std::int64_t device_syncs = 0;     ///< Calls that wait for a whole GPU, such as those that free or pin memory.
  std::int64_t stream_syncs = 0;     ///< Calls that wait for one stream or event.
  std::int64_t pageable_copies = 0;  ///< These block too.
  std::int64_t kernel_launches = 0;
  std::int64_t broken_captures = 0;
  std::int64_t injected_faults = 0;

  // What exists now.
  std::int64_t pinned_bytes = 0;
  std::int64_t registered_bytes = 0;
  std::int64_t blocked_calls = 0;  ///< Behind another thread's `cuMemFree`.
  std::int64_t frees_waiting = 0;  ///< For their GPU's work to end.
  std::int64_t streams = 0;
  std::int64_t events = 0;
  std::int64_t context_references = 0;
};

}  // namespace simulator

extern "C" {

void simulator_counts(simulator::Counts* counts);

/// The copies and fills that will still touch the allocation around `pointer`.
int simulator_work_queued_on(const void* pointer);

/// From now on, counts how often each byte of the device allocation around `pointer` is copied in each way.
void simulator_count_copies(const void* pointer);
/// The count that all its bytes share, or -1 if they differ.
int simulator_copies_of(const void* pointer, simulator::Way way);

/// Where the host can reach the bytes at `pointer`, as a kernel would.
void* simulator_bytes_at(const void* pointer);

/// Makes the nth call from now of the function with this symbol name return `error` and do nothing.
void simulator_fail_call(const char* symbol, int nth, CUresult error);

/// Makes the nth copy to run from now hit an illegal address, which poisons its context and drops its queued work.
void simulator_fault_copy(int nth);

/// Withdraws the faults that are still to come, and does what no real driver can: cures poisoned contexts.
void simulator_heal();
}
