#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "progress/base/threads.hpp"
#include "progress/status/snapshot.hpp"

namespace towline {

/// Where one thread asks the progress thread for a survey. Unlike the inbox, it works all through shutdown.
class StatusDesk {
 public:
  /// Nothing, if the progress thread does not answer in time, or the desk is closed.
  std::optional<std::vector<Reply>> ask(Time patience) {
    std::unique_lock lock(mutex_);
    replies_.reset();
    wanted_ = true;
    wake_progress_threads();
    answered_.wait_for(lock, patience, [this] { return replies_ || closed_; });
    return std::exchange(replies_, std::nullopt);
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    answered_.notify_all();
  }

  // For the progress thread.

  /// For the look that follows marking the doorbell, so it is sequentially consistent.
  [[nodiscard]] bool has_question() const { return wanted_.load(); }
  bool take_question() { return wanted_.load(std::memory_order_relaxed) && wanted_.exchange(false); }

  void answer(std::span<const Reply> replies) {
    const std::lock_guard lock(mutex_);
    replies_.emplace(replies.begin(), replies.end());
    answered_.notify_all();
  }

 private:
  std::atomic<bool> wanted_{false};  ///< Publishes nothing.
  std::mutex mutex_;
  std::condition_variable answered_;
  std::optional<std::vector<Reply>> replies_;
  bool closed_ = false;
};

}  // namespace towline
