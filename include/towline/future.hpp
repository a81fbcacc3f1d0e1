#pragma once

#include <chrono>
#include <coroutine>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include <towline/detail/state.hpp>
#include <towline/options.hpp>

namespace towline {

template <class T>
class Future;

namespace detail {

template <class T>
State& state_of(const Future<T>& future) {
  return *future.state_;
}

template <class T>
Reference take_state(Future<T>& future) noexcept {
  return std::move(future.state_);
}

template <class R>
struct Unwrap {
  using Value = R;
};
template <class T>
struct Unwrap<Future<T>> {
  using Value = T;
};

/// Sets `promise` to what `function` returns or throws. A returned future is followed to its end, and `borrowed`
/// is held until then.
template <class T, class F>
void fulfil(Promise<T>& promise, F&& function, std::shared_ptr<void> borrowed = nullptr) noexcept {
  using Result = std::remove_cvref_t<std::invoke_result_t<F>>;
  try {
    if constexpr (std::is_void_v<Result>) {
      function();
      promise.set();
    } else if constexpr (std::is_same_v<Result, Future<T>>) {
      Future<T> inner = function();
      if (!inner.valid()) throw Error(Errc::invalid_argument, "a continuation returned an empty Future");
      State& state = state_of(inner);
      auto pass_on = [promise = std::move(promise), inner = std::move(inner),
                      borrowed = std::move(borrowed)]() mutable {
        fulfil(promise, [&]() -> T { return std::move(inner).get(); });
      };
      attach(state, std::move(pass_on), Lane::prompt);
    } else {
      promise.set(function());
    }
  } catch (...) {
    promise.fail(std::current_exception());
  }
}

template <class F, class T>
inline constexpr bool takes_value = std::is_invocable_v<F&, const T&> || std::is_invocable_v<F&, T>;
template <class F>
inline constexpr bool takes_value<F, void> = std::is_invocable_v<F&>;

/// Calls `function` with the value of a ready future, or throws its error.
template <class T, class F>
decltype(auto) call_with_value(F& function, Future<T>& future) {
  if constexpr (std::is_void_v<T>) {
    future.get();
    return std::invoke(function);
  } else if constexpr (std::is_invocable_v<F&, const T&>) {
    return std::invoke(function, future.get());
  } else {
    return std::invoke(function, std::move(future).get());
  }
}

/// Holds a coroutine's result back until its locals are destroyed.
template <class T>
struct Returns {
  void return_value(T value) { result.emplace(std::move(value)); }
  T take() { return std::move(*result); }
  std::optional<T> result;
};
template <>
struct Returns<void> {
  void return_void() {}
  void take() {}
};

}  // namespace detail

/// A result that may not exist yet. Copies share it, and every const member is safe from any thread. Dropping a future
/// cancels nothing, unless an exception unwinds past the last future of an operation that borrows its buffers. That
/// gives the operation up with `aborted`, and the destructor waits until the buffers are free.
///
/// Continuations and resumed coroutines run on a pool that grows when its threads block, so they may block, submit,
/// and wait for other futures. They run in no particular order.
template <class T>
class Future {
 public:
  /// An empty future, to be assigned later.
  Future() = default;
  explicit Future(detail::Reference state) noexcept : state_(std::move(state)) {}
  /// Any future converts to a `Future<void>`, so that one container can hold them all.
  template <class U, class = std::enable_if_t<std::is_void_v<T> && !std::is_void_v<U>>>
  Future(Future<U> other) noexcept : state_(std::move(other.state_)) {}

  [[nodiscard]] bool valid() const noexcept { return static_cast<bool>(state_); }
  [[nodiscard]] bool ready() const { return state_->ready(); }

  void wait() const {
    if (!ready()) state_->wait(no_timeout);
  }

  /// Whether the future became ready in time. Running out harms nothing.
  template <class Rep, class Period>
  bool wait_for(std::chrono::duration<Rep, Period> limit) const {
    return ready() || state_->wait(detail::saturate(limit));
  }

  /// Waits, then returns a reference to the value or throws the error, any number of times.
  decltype(auto) get() const& {
    wait();
    if (state_->error) state_->throw_error();
    if constexpr (!std::is_void_v<T>) return *static_cast<const T*>(state_->value);
  }

  /// On a temporary it returns by value. That copies, unless this is the only future or `T` can only be moved.
  T get() && {
    std::as_const(*this).get();
    if constexpr (!std::is_void_v<T>) {
      T& value = *static_cast<T*>(state_->value);
      if constexpr (std::is_copy_constructible_v<T>) {
        if (!state_->only_reader()) return value;
      }
      return std::move(value);
    }
  }

  /// Withdraws an unmatched receive or an unannounced send, and fails it with `cancelled`. It asks no peer, and the
  /// future is ready once the operations that it waited for have ended. For anything else it returns false.
  bool cancel() const { return state_->cancel(); }

  /// Calls `function(future)` once this future is ready, failed or not. Its result or exception goes to the returned
  /// future, and a future that it returns is unwrapped. That future may borrow the value and the captures, which are
  /// kept until it is ready: so an endless loop should start its next round without returning it.
  template <class F>
  auto on_ready(F function) const {
    static_assert(std::is_invocable_v<F&, Future&>, "the function given to on_ready must take the future");
    if constexpr (std::is_invocable_v<F&, Future&>) {
      auto [job, result] = prepare(std::move(function));
      detail::attach(*state_, [job = std::move(job)] { job->run(job); });
      return result;
    }
  }

  /// Like `on_ready`, but `function` takes the value. An error skips it and passes on.
  template <class F>
  auto then(F function) const {
    return on_ready(taking_value(std::move(function)));
  }

  /// Like `then`, but `function` runs wherever `executor(task)` runs the task. The executor is copied if it can be,
  /// and otherwise referred to.
  template <class Executor, class F>
  auto then(Executor&& executor, F function) const {
    using Held = std::conditional_t<std::is_constructible_v<std::decay_t<Executor>, Executor>, std::decay_t<Executor>,
                                    std::reference_wrapper<std::remove_reference_t<Executor>>>;
    auto [job, result] = prepare(taking_value(std::move(function)));

    detail::attach(*state_, [held = Held(std::forward<Executor>(executor)), shared = std::move(job)]() mutable {
      try {
        held([shared] { shared->run(shared); });
      } catch (...) {
        shared->refuse(std::current_exception());
      }
    });
    return result;
  }

  /// Gives the value as `get` on a temporary does. So awaiting a named future copies it, unless that is moved.
  auto operator co_await() const& { return Awaiter(*this); }
  auto operator co_await() && { return Awaiter(std::move(*this)); }

  /// A coroutine may return a future. It starts at once, on the calling thread.
  struct promise_type : detail::Returns<T> {
    promise_type() {}  // Not an aggregate, or it would be given the arguments.
    Future get_return_object() { return Future(promise.state()); }
    std::suspend_never initial_suspend() noexcept { return {}; }
    void unhandled_exception() noexcept { error = std::current_exception(); }
    std::suspend_never final_suspend() noexcept {
      if (error) {
        promise.fail(error);
      } else {
        detail::fulfil(promise, [this] { return this->take(); });
      }
      return {};
    }

    detail::Promise<T> promise;
    std::exception_ptr error;
  };

 private:
  template <class>
  friend class Future;
  friend detail::State& detail::state_of<T>(const Future& future);
  friend detail::Reference detail::take_state<T>(Future& future) noexcept;

  struct Awaiter {
    explicit Awaiter(Future awaited) : future(std::move(awaited)) {}
    [[nodiscard]] bool await_ready() const { return future.ready(); }
    void await_suspend(std::coroutine_handle<> coroutine) const {
      detail::attach(*future.state_, [coroutine] { coroutine.resume(); });
    }
    T await_resume() { return std::move(future).get(); }

    Future future;
  };

  /// A continuation with its input and its output. Only the first of its calls and refusals counts.
  template <class F, class Value>
  struct Job {
    Job(F&& continuation, detail::State& state) : function(std::move(continuation)), source(state) {}
    void run(const std::shared_ptr<Job>& self) noexcept {
      if (!first()) return;
      input = Future(std::exchange(source, {}).reader());
      detail::fulfil(
          promise, [this]() -> decltype(auto) { return std::invoke(function, input); }, self);
    }
    void refuse(const std::exception_ptr& error) noexcept {
      if (first()) promise.fail(error);
    }
    bool first() noexcept { return !std::atomic_ref(started).exchange(true); }

    F function;
    detail::Watch source;
    Future input;  ///< The same, once it is ready.
    detail::Promise<Value> promise{};
    bool started = false;
  };

  template <class F>
  auto prepare(F function) const {
    using Value = typename detail::Unwrap<std::remove_cvref_t<std::invoke_result_t<F&, Future&>>>::Value;
    auto job = std::make_shared<Job<F, Value>>(std::move(function), *state_);
    Future<Value> result(job->promise.state());
    return std::pair(std::move(job), std::move(result));
  }

  template <class F>
  static auto taking_value(F function) {
    static_assert(detail::takes_value<F, T>,
                  "the function given to then must take the value, or nothing after a Future<void>");
    if constexpr (detail::takes_value<F, T>) {
      return
          [function = std::move(function)](Future& input) mutable { return detail::call_with_value(function, input); };
    } else {
      return [](Future&) {};  // Keeps the compiler to the one error above.
    }
  }

  detail::Reference state_;
};

}  // namespace towline
