#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include <towline/detail/state.hpp>

namespace towline {

/// Why a request must end sooner than its own timeout says.
enum class Urgency : std::uint8_t {
  none,
  overdue,  ///< Its own timeout or a successor's has passed. A message times out now, if it still can.
  unwound,  ///< An exception has destroyed the last future of it, or of a successor.
};

/// What a future needs to know when an exception unwinds past it.
struct Borrowing {
  /// Whether the future is being destroyed by an exception that was thrown after it was made, and must wait.
  [[nodiscard]] bool is_unwound() const { return borrows && std::uncaught_exceptions() > exceptions_at_start; }

  bool borrows = false;  ///< It uses buffers that the program keeps alive, or follows what does.
  std::uint8_t exceptions_at_start = 0;
};

/// The futures that a pending `when_all` waits for. Any thread may use its functions.
class Constituents : public std::enable_shared_from_this<Constituents> {
 public:
  explicit Constituents(std::vector<detail::Watch> states) : states_(std::move(states)) {}

  /// For the `when_all` itself, which alone calls `clear`.
  [[nodiscard]] const std::vector<detail::Watch>& states() const { return states_; }
  void clear();

  enum class Reach : std::uint8_t { all, without_futures };
  /// The pending operations among them, and among those of their own `when_all`s. With `without_futures` it leaves out
  /// whatever the program still has a future of.
  std::vector<detail::Watch> operations(Reach reach);
  /// A state that is ready once all the operations are. A promise among the futures does not delay it.
  detail::State& operations_ended();
  void expedite(Urgency level);

 private:
  std::mutex mutex_;  ///< Keeps `states_` from being cleared under `operations`.
  std::vector<detail::Watch> states_;
  std::once_flag watched_;
  detail::Watch operations_ended_;
  std::atomic<Urgency> urgency_{Urgency::none};  ///< Publishes nothing.
};

/// The state of a `when_all`.
struct Combination final : detail::State {
  explicit Combination(std::vector<detail::Watch> states);

  /// Apart from the state, whose error may be the program's, so that a progress thread can keep them.
  const std::shared_ptr<Constituents> constituents;
  Borrowing borrowing;

  [[nodiscard]] EngineLock* engine_lock() const noexcept override { return lock_; }

 private:
  void unwound() noexcept override;

  EngineLock* lock_ = nullptr;  ///< Of the first future that has one.
};

/// Whether it is the state of an operation that borrows buffers, or stands for one.
bool borrows_buffers(const detail::State& state);

}  // namespace towline
