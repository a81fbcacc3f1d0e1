#pragma once

#include <map>
#include <thread>

#include <towline/config.hpp>

#include "progress/base/doorbell.hpp"
#include "progress/device/cuda/pool.hpp"

namespace towline::cuda {

/// Starts one context's copies, and watches them and its gates. Any driver call can block behind another thread's
/// `cudaFree`, for as long as a kernel runs. On the progress thread that would stop all the rank's traffic.
class GpuThread {
 public:
  GpuThread(CUcontext context, const Config& config);
  GpuThread(const GpuThread&) = delete;
  GpuThread& operator=(const GpuThread&) = delete;
  ~GpuThread();

  /// The event has been recorded, or has a copy to start. Any thread may call this.
  GatePtr watch(EventPtr event);
  /// It ends as soon as the driver lets it, and what is pending stays so.
  void stop();

 private:
  using Events = std::deque<EventPtr>;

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
  std::atomic<bool> stopped_{false};  ///< Publishes nothing.
  std::mutex mutex_;
  Events new_;  ///< Under the mutex. The rest is the thread's.
  Events taken_;
  std::map<CUstream, Events> copies_;  ///< A stream's end in order.
  Events gates_;
  std::size_t next_gate_ = 0;
  std::thread thread_;
};

}  // namespace towline::cuda
