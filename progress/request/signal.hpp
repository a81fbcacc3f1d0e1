#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "progress/base/threads.hpp"
#include "progress/request/combination.hpp"
#include "progress/wire/transfer_envelopes.hpp"

namespace towline {

struct Request;

/// The end of the future that a request follows. It may reach the engine before its request, or after that is over.
struct Signal {
  /// What is ready once the operations that the future stands for are. A promise or a continuation stands for none.
  [[nodiscard]] detail::State* operations_ended() const {
    if (constituents) return &constituents->operations_ended();
    return operation ? &*operation : nullptr;
  }

  detail::Watch operation;                     ///< If the future is an operation's.
  std::shared_ptr<Constituents> constituents;  ///< If it is a `when_all`'s.
  std::optional<Failure> failure;              ///< `Signals` publishes it.

  // The progress thread's.
  Request* request = nullptr;
  bool arrived = false;
  bool awaited = false;  ///< Its request has ended first, and will be looked at again when the operations have.
};

/// Their way to a progress thread. It has no bound, as their senders must not wait, and it may outlive its runtime.
class Signals {
 public:
  void post(std::shared_ptr<Signal> signal) {
    {
      const std::lock_guard lock(mutex_);
      posted_.push_back(std::move(signal));
      any_ = true;
    }
    wake_progress_threads();
  }

  /// Has the engine look at a request again.
  void post(detail::Watch request) {
    {
      const std::lock_guard lock(mutex_);
      requests_.push_back(std::move(request));
      any_ = true;
    }
    wake_progress_threads();
  }

  [[nodiscard]] bool any() const { return any_; }

  /// For the progress thread. `take` gets each signal, and the state of each request.
  template <class F>
  void take_each(F take) {
    if (!any_) return;
    std::vector<detail::Watch> requests;
    {
      const std::lock_guard lock(mutex_);
      posted_.swap(taken_);
      requests_.swap(requests);
      any_ = false;
    }
    for (std::shared_ptr<Signal>& signal : taken_) take(std::move(signal));
    taken_.clear();
    for (const detail::Watch& request : requests) take(*request);
  }

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Signal>> posted_;
  std::vector<std::shared_ptr<Signal>> taken_;
  std::vector<detail::Watch> requests_;
  std::atomic<bool> any_{false};  ///< Publishes nothing.
};

}  // namespace towline
