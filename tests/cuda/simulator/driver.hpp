#pragma once

// The simulated driver's insides. One lock guards all of them; only copies and host functions run outside it.

#include <cuda.h>

#include <array>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <type_traits>
#include <vector>

#include "controls.hpp"

namespace simulator {

/// Turns true when a piece of work has run. An empty one stands for no work.
using Mark = std::shared_ptr<bool>;

inline bool reached(const Mark& mark) { return !mark || *mark; }

struct Stream;

struct Context {
  int device = 0;
  int references = 0;             ///< At 0 it is destroyed, or for a primary context not yet made.
  CUresult fault = CUDA_SUCCESS;  ///< Sticky: every later call in the context returns it.
  int running_copies = 0;
  unsigned flags = 0;
  std::set<CUfunction> loaded;  ///< The kernels that have been launched here.
  Stream* legacy = nullptr;
  std::map<std::thread::id, Stream*> per_thread;
};

struct Allocation {
  enum class Kind : std::uint8_t { device, pool, mapped, managed, pinned, registered };

  Allocation(Kind kind, std::size_t bytes, Context* context, void* registered = nullptr);
  Allocation(const Allocation&) = delete;
  ~Allocation();

  Kind kind;
  std::size_t bytes;
  Context* context;    ///< Null for pool and mapped memory, which belong to a device alone.
  int device = -1;     ///< -1 while an address range has nothing mapped.
  std::byte* address;  ///< What the program sees. The host faults on it, if it is device memory.
  std::byte* shadow;   ///< Where the bytes are.
  std::map<Way, std::vector<std::uint8_t>> copies;  ///< Of each byte, if a test counts them.
};

struct Work {
  std::function<void()> run{};
  std::vector<std::shared_ptr<Allocation>> touches{};
  std::vector<Mark> after{};
  bool is_copy = false;
  bool is_kernel = false;
  bool fills_gpu = false;
  Context* context = nullptr;
  Mark done{};
};

/// A hardware queue. Its thread runs the work of all its streams strictly in order.
struct Queue {
  std::deque<Work> work;
  std::condition_variable_any filled;
  int streams = 0;
};

struct Capture {
  CUstreamCaptureMode mode;
  std::thread::id thread;
  Stream* origin;
  std::size_t nodes = 0;
  bool broken = false;
  bool ended = false;
};

struct Stream {
  Context* context = nullptr;
  Queue* queue = nullptr;
  bool blocking = true;  ///< Whether it and the legacy stream wait for each other.
  bool built_in = false;
  Mark last;
  std::shared_ptr<Capture> capture;
};

struct Event {
  Context* context = nullptr;
  Mark mark;
  std::shared_ptr<Capture> capture;  ///< Set if it was last recorded in one.
};

struct Device {
  Context primary;
  std::deque<Queue> queues;
  bool full = false;  ///< A kernel has all its multiprocessors.
};

struct Driver {
  std::mutex mutex;
  std::condition_variable_any work_done;
  CUresult status = CUDA_ERROR_NOT_INITIALIZED;
  Counts counts;

  std::size_t max_queues = 0;
  bool launch_blocking = false;
  bool eager_loading = false;
  unsigned max_delay_us = 0;
  unsigned seed = 0;

  std::array<Device, device_count> devices;
  std::deque<Context> created_contexts;
  std::map<CUdeviceptr, std::shared_ptr<Allocation>> allocations;
  std::map<CUstream, Stream> streams;
  std::map<CUevent, Event> events;
  std::vector<std::shared_ptr<Capture>> captures;
  std::uintptr_t last_handle = 0x1000;  ///< Handles are never reused, so a stale one is always noticed.

  std::string failing_symbol;
  CUresult failing_error = CUDA_SUCCESS;
  int calls_until_failure = 0;
  int copies_until_fault = 0;
};

// driver.cpp

Driver& driver();
/// Ends the current call with `error`, unless `condition` holds.
void require(bool condition, CUresult error);
/// For what a real driver leaves undefined.
[[noreturn]] void undefined_behaviour(const char* what);
/// Ends the current call if the driver is not initialised, or a test has asked for this call to fail. A call about
/// streams, events or copies first waits for any `cuMemFree`, as it may for a real driver's lock.
void admit(const char* symbol);

/// The frame of every entry point. `body` may return a result; otherwise it succeeds unless a `require` fails.
template <class Body>
CUresult call(const char* symbol, Body body) {
  const std::lock_guard lock(driver().mutex);
  try {
    admit(symbol);
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return CUDA_SUCCESS;
    } else {
      return body();
    }
  } catch (CUresult error) {
    return error;
  }
}

template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(driver().last_handle += 16);
}

// contexts.cpp

Device& device_at(int ordinal);
/// It must be alive.
Context& context_at(CUcontext handle);
/// The calling thread's context, which must be alive and healthy.
Context& current_context();
void require_healthy(const Context& context);

// queues.cpp

/// An unused queue while the device may have more, and otherwise the one with the fewest streams.
Queue& pick_queue(int device);
/// Queues `work` in `stream`'s order, or adds it to the stream's capture.
void enqueue(Stream& stream, Work work);
/// The same for work that CUDA_LAUNCH_BLOCKING applies to.
void launch(Stream& stream, Work work);
/// Lets go of the lock while it waits.
void wait_for(const Mark& mark);
void synchronize_device(int device);
/// The pieces of work that will still touch it.
int work_queued_on(const Allocation& allocation);

// streams.cpp

/// Resolves the handles 0, 1 and 2 through the calling thread.
Stream& stream_at(CUstream handle);

// capture.cpp

/// Fails a call that is unsafe during a capture, and breaks that capture, unless the thread's mode allows it.
void require_no_capture();
/// Fails a use of the legacy stream while a blocking stream is capturing, and breaks that capture.
void require_no_implicit_capture(const Stream& stream);
[[noreturn]] void break_capture(Capture& capture, CUresult error);

// memory.cpp

/// Null for pageable memory.
std::shared_ptr<Allocation> allocation_at(CUdeviceptr pointer);
void free_allocations_of(const Context& context);

}  // namespace simulator
