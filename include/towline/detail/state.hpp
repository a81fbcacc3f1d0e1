#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include <towline/detail/export.hpp>
#include <towline/error.hpp>

namespace towline {
class EngineLock;
}

namespace towline::detail {

/// The pool's queues. Each has threads of its own, so a task never waits for one in the other lane.
enum class Lane : std::uint8_t {
  continuations,  ///< What the program attaches, which may compute or block for any time.
  prompt,         ///< The library's own steps that may touch the program's code: destructors, copies, the log's sink.
};

/// Work for the pool, which runs it once and then deletes it.
struct TOWLINE_API Task {
  explicit Task(Lane its_lane = Lane::continuations) : lane(its_lane) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;
  /// Called first, on the thread that makes the state ready. That thread may be running an engine, so it must neither
  /// wait nor run any of the program's code. If it returns false, the task has deleted itself or attached itself
  /// elsewhere.
  virtual bool start() noexcept { return true; }
  virtual void run() noexcept {}
  /// Whether running it would no longer do anything, so that `State::prune` may delete it.
  [[nodiscard]] virtual bool obsolete() const noexcept { return false; }

  Task* next = nullptr;
  const Lane lane;
};

/// What the copies of one future share. One thread completes it, once; any thread may do the rest.
///
/// It lives until its writer has called `release`, and its readers and watchers are gone. Readers are the program's
/// futures, and watchers are the library's own references. They are counted apart, so that the only reader may take the
/// value while the writer is still waking others, and so that the program's last future is known as such.
class TOWLINE_API State {
 public:
  /// It starts with its writer, and with the `readers` references that are about to be made of it.
  explicit State(std::uint32_t readers = 0) noexcept : owners_(one_writer + readers * one_reader) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  void release() noexcept { drop(one_writer); }
  void add_reader() noexcept { owners_.fetch_add(one_reader, std::memory_order_relaxed); }
  void drop_reader() noexcept {
    if (!ready() && std::uncaught_exceptions() > 0) [[unlikely]]
      return unwind_reader();
    drop(one_reader);
  }
  void add_watcher() noexcept { owners_.fetch_add(one_watcher, std::memory_order_relaxed); }
  void drop_watcher() noexcept { drop(one_watcher); }
  /// Returns whether that reader was the last.
  bool make_reader_a_watcher() noexcept {
    return (owners_.fetch_add(one_watcher - one_reader, std::memory_order_acq_rel) & reader_bits) == one_reader;
  }
  [[nodiscard]] bool has_readers() const noexcept {
    return (owners_.load(std::memory_order_relaxed) & reader_bits) != 0;
  }
  [[nodiscard]] bool only_reader() const noexcept { return owners_.load(std::memory_order_acquire) < 2 * one_reader; }
  [[nodiscard]] bool ready() const noexcept { return (status_.load(std::memory_order_acquire) & is_ready) != 0; }

  /// Whether a thread has waited for it, or something is attached to it.
  [[nodiscard]] bool awaited() const noexcept { return status_.load(std::memory_order_relaxed) != 0; }
  /// Whether the state became ready within `limit`.
  bool wait(std::chrono::nanoseconds limit);
  /// Takes the task, and starts it once the state is ready. The task may destroy the state before this returns.
  void attach(Task* task) noexcept;
  /// Deletes the obsolete tasks, often enough that they stay in proportion to the others.
  void prune() noexcept;
  /// Makes `value` and `error` visible. If it returns true, someone is waiting and `notify` must follow.
  [[nodiscard]] bool publish() noexcept { return status_.fetch_or(is_ready, std::memory_order_acq_rel) != 0; }
  /// Wakes the sleepers and starts the tasks.
  void notify() noexcept;
  void complete() noexcept {
    if (publish()) notify();
  }
  virtual bool cancel() { return false; }
  /// That of the engine which will make it ready, if one will.
  [[nodiscard]] virtual EngineLock* engine_lock() const noexcept { return nullptr; }
  [[noreturn]] void throw_error() const;
  /// The error has reached the program, or another future. One that has not is logged when the state goes.
  void mark_error_read() const noexcept { error_read_.store(true, std::memory_order_relaxed); }

  void* value = nullptr;
  std::exception_ptr error;

 protected:
  virtual ~State() {
    if (error) warn_if_unread();
  }
  /// The last reader is being destroyed while an exception unwinds, and the state is not ready.
  virtual void unwound() noexcept {}

 private:
  static constexpr std::uint64_t one_writer = 1, one_reader = 2, one_watcher = std::uint64_t{1} << 32;
  static constexpr std::uint64_t reader_bits = one_watcher - one_reader;
  static constexpr std::uint32_t is_ready = 1, has_waiters = 2, has_sleepers = 4, has_tasks = 8;

  void drop(std::uint64_t owner) noexcept {
    if (owners_.load(std::memory_order_acquire) == owner ||
        owners_.fetch_sub(owner, std::memory_order_acq_rel) == owner)
      delete this;
  }
  void unwind_reader() noexcept;
  void warn_if_unread() const noexcept;
  void push(Task* newest, Task* oldest) noexcept;

  std::atomic<std::uint64_t> owners_;             ///< Publishes that an owner is done with the state.
  std::atomic<std::uint32_t> status_{0};          ///< Publishes `value`, `error` and the buffers. Sleepers wait on it.
  std::atomic<std::uint32_t> prunes_to_skip_{0};  ///< Publishes nothing.
  std::atomic<Task*> tasks_{nullptr};             ///< Publishes the tasks, newest first.
  mutable std::atomic<bool> error_read_{false};   ///< Publishes nothing.
};

/// One reader's counted reference to a state.
class Reference {
 public:
  Reference() = default;
  /// Takes over a reference that is already counted.
  explicit Reference(State* state) noexcept : state_(state) {}
  Reference(const Reference& other) noexcept : state_(other.state_) {
    if (state_ != nullptr) state_->add_reader();
  }
  Reference(Reference&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Reference& operator=(Reference other) noexcept {
    std::swap(state_, other.state_);
    return *this;
  }
  ~Reference() {
    if (state_ != nullptr) state_->drop_reader();
  }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  State* operator->() const { return &**this; }
  State& operator*() const {
    if (state_ == nullptr) throw Error(Errc::invalid_argument, "this Future is empty: it was never set, or was moved");
    return *state_;
  }

 private:
  friend class Watch;
  State* state_ = nullptr;
};

/// One watcher's counted reference to a state.
class Watch {
 public:
  Watch() = default;
  explicit Watch(State& state) noexcept : state_(&state) { state.add_watcher(); }
  /// Takes the place of a reader.
  explicit Watch(Reference&& reader) noexcept : state_(std::exchange(reader.state_, nullptr)) {
    state_->make_reader_a_watcher();
  }
  Watch(Watch&& other) noexcept : state_(std::exchange(other.state_, nullptr)) {}
  Watch& operator=(Watch&& other) noexcept {
    Watch old(std::move(*this));
    state_ = std::exchange(other.state_, nullptr);
    return *this;
  }
  ~Watch() {
    if (state_ != nullptr) state_->drop_watcher();
  }

  explicit operator bool() const noexcept { return state_ != nullptr; }
  State* operator->() const noexcept { return state_; }
  State& operator*() const noexcept { return *state_; }
  [[nodiscard]] Reference reader() const noexcept {
    state_->add_reader();
    return Reference(state_);
  }

 private:
  State* state_ = nullptr;
};

/// The writing end of a future that no operation stands behind. Dropped unset, it fails the future.
template <class T>
class Promise {
 public:
  Promise() : holder_(new Holder) {}
  Promise(Promise&& other) noexcept : holder_(std::exchange(other.holder_, nullptr)) {}
  Promise& operator=(Promise&&) = delete;
  ~Promise() {
    if (holder_ != nullptr) fail(std::make_exception_ptr(Error(Errc::cancelled, "a continuation was dropped unrun")));
  }

  [[nodiscard]] Reference state() const noexcept {
    holder_->add_reader();
    return Reference(holder_);
  }

  template <class... Value>
  void set([[maybe_unused]] Value&&... value) {
    if constexpr (!std::is_void_v<T>) holder_->value = &holder_->stored.emplace(std::forward<Value>(value)...);
    finish();
  }

  void fail(const std::exception_ptr& error) noexcept {
    if (holder_ == nullptr) return;
    holder_->error = error;
    finish();
  }

 private:
  struct Holder final : State {
    std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> stored;
  };

  /// A thread that this wakes may destroy the promise at once.
  void finish() noexcept {
    Holder* const holder = std::exchange(holder_, nullptr);
    holder->complete();
    holder->release();
  }

  Holder* holder_;
};

/// Has the pool call `function`, which must not throw, once `state` is ready.
template <class F>
void attach(State& state, F function, Lane lane = Lane::continuations) {
  struct Closure final : Task {
    Closure(F&& moved, Lane its_lane) : Task(its_lane), function(std::move(moved)) {}
    void run() noexcept override { function(); }
    F function;
  };
  state.attach(new Closure(std::move(function), lane));
}

/// Keeps `owner` until `state` is ready, and then has the pool drop it.
template <class Owner>
void keep_alive_until(State& state, Owner owner) {
  auto keeper = [owner = std::move(owner)] {};
  attach(state, std::move(keeper), Lane::prompt);
}

}  // namespace towline::detail
