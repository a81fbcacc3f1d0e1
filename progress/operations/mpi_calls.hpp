#pragma once

#include "progress/request/foundation.hpp"
#include "progress/request/report.hpp"
#include "progress/transport/mpi_requests.hpp"

namespace towline {

/// Runs the program's own nonblocking MPI calls, in submission order, and waits for their requests.
class MpiCalls : Foundation {
 public:
  /// `mpi` is null for an engine that does not run on MPI, and so gets no such calls.
  MpiCalls(const Foundation& foundation, MpiRequests* mpi) : Foundation(foundation), mpi_(mpi) {}

  void admit(MpiCallRequest& request) { queued_.push_back(request); }

  /// Returns whether any started or ended.
  bool poll() {
    const std::size_t running_before = running_;
    while (!queued_.empty() && !queued_.front().gated()) start(static_cast<MpiCallRequest&>(take_front(queued_)));
    if (running_ == 0) return false;
    const bool started = running_ > running_before;
    const std::vector<MpiRequests::Ended> ended = mpi_->poll();
    for (const auto& [owner, error] : ended) {
      Request& request = *static_cast<MpiCallRequest*>(owner);
      --running_;
      lifecycle_.end_use(request);
      if (error) lifecycle_.fail(request, Failure{Errc::mpi, title(request) + " failed: " + *error});
    }
    return started || !ended.empty();
  }

  [[nodiscard]] bool idle() const { return queued_.empty() && running_ == 0; }

 private:
  void start(MpiCallRequest& request) {
    lifecycle_.start_moving(request);
    try {
      mpi_->start(*request.call, &request);
      Lifecycle::begin_use(request);
      ++running_;
    } catch (...) {
      request.error = std::current_exception();
      lifecycle_.fail(request);
    }
  }

  MpiRequests* mpi_;
  WaitList queued_;
  std::size_t running_ = 0;
};

}  // namespace towline
