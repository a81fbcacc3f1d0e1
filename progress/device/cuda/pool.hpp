#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "progress/device/cuda/driver.hpp"
#include "progress/device/device.hpp"

namespace towline::cuda {

class Pool;

/// A copy that is yet to be given to the driver.
struct Copy {
  CUstream stream = nullptr;
  CUdeviceptr to = 0;
  CUdeviceptr from = 0;
  std::size_t bytes = 0;
  CUcontext to_context = nullptr;  ///< These two are set for a copy between GPUs.
  CUcontext from_context = nullptr;
};

/// A gate, which its request and the GPU's thread both refer to. The last to release it returns it to its pool.
struct Event final : Gate {
  enum class State : std::uint8_t { pending, passed, failed };

  explicit Event(Pool& owner) : pool(owner) {}
  bool fired() override;
  void release() noexcept override;
  /// The context must be current.
  void record(CUstream stream);

  Pool& pool;
  CUevent handle = nullptr;                  ///< Made when it is first recorded.
  CUstream relay = nullptr;                  ///< The pooled stream that waits for a user's event on its behalf.
  Copy copy;                                 ///< The copy whose end it marks. Its stream is null if there is none.
  std::atomic<State> state{State::pending};  ///< Publishes `error`.
  std::atomic<int> references{0};            ///< Publishes that an owner has finished with the event.
  std::string error;
};

using EventPtr = std::unique_ptr<Event, ReleaseGate>;

/// The events and streams that Towline has in one context. Any thread may use it.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// It makes no driver call.
  EventPtr take_event();
  void give_back(Event& event) noexcept;

  // These need the context to be current. Creating a stream may wait for the whole device.
  CUstream make_stream();
  void add_relay();
  CUstream take_relay();

 private:
  std::mutex mutex_;  ///< Never locked across a driver call, which may wait for a kernel.
  std::deque<Event> events_;
  std::vector<Event*> free_events_;
  std::vector<CUstream> streams_;
  std::deque<CUstream> free_relays_;
};

}  // namespace towline::cuda
