#pragma once

#include <map>
#include <thread>

#include <towline/config.hpp>

#include "progress/base/doorbell.hpp"
#include "progress/device/cuda/pool.hpp"

namespace towline::cuda {

/// Starts one context's copies, and watches them and its gates. Any driver call can block behind another thread's
/// `cudaFree`, for as long as a kernel runs. On the progress thread that would stop all the rank's traffic.
///
/// It polls, since each way to be woken has a catch: a host function delays the stream that it is on and never runs
/// after a fault, and a blocking wait covers one event and cannot be ended.
class GpuThread {
 public:
  GpuThread(CUcontext context, const Config& config);
  GpuThread(const GpuThread&) = delete;
  GpuThread& operator=(const GpuThread&) = delete;
  ~GpuThread();

  /// The event has been recorded, or has a copy to start. Any thread may call this.
  GatePtr watch(EventPtr event);
  /// For a process that is ending in failure: waits a while for the thread to leave the driver for good.
  void abandon();

 private:
  using Events = std::deque<EventPtr>;
  enum class State : std::uint8_t { running, stopping, abandoning, abandoned };

  [[nodiscard]] bool running() const { return state_ == State::running; }
  void run();
  bool take_new();
  void start(EventPtr event);
  bool poll_oldest(Events& events);
  bool poll_other_gates();
  bool has_ended(Event& event);
  void sleep(Time span);

  CUcontext context_;
  const Config& config_;
  Doorbell doorbell_;
  std::atomic<State> state_{State::running};  ///< Publishes nothing.
  std::mutex mutex_;
  Events new_;  ///< Under the mutex. The rest is the thread's.
  Events taken_;
  std::map<CUstream, Events> copies_;  ///< By stream, since a stream's copies end in order.
  Events gates_;
  std::size_t next_gate_ = 0;
  std::thread thread_;
};

}  // namespace towline::cuda
