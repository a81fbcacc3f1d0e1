#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

// What cudaStream_t and cudaEvent_t point to, in both of CUDA's APIs.
struct CUstream_st;
struct CUevent_st;

namespace towline {

template <class T>
class Future;

namespace detail {
class State;
template <class T>
State& state_of(const Future<T>& future);
}  // namespace detail

inline constexpr int any_source = -1;
inline constexpr int any_tag = -1;

struct Immediately {};
/// As `after`: the buffers are ready now, even if they are device memory.
inline constexpr Immediately immediately{};

/// The GPU work that an operation waits for before it touches its buffers. Left out, that is the legacy default
/// stream for device memory, and nothing for host memory.
class After {
 public:
  enum class Kind : std::uint8_t { automatic, nothing, stream, event };

  constexpr After() = default;
  constexpr After(Immediately /*unused*/) noexcept : kind_(Kind::nothing) {}
  /// All that the stream holds at the time of the call. A literal `0` or `nullptr` is the default stream.
  constexpr After(CUstream_st* stream) noexcept : handle_(stream), kind_(Kind::stream) {}
  /// The event as it is recorded at the time of the call. A template, so that `0` and `nullptr` are not ambiguous.
  template <std::same_as<CUevent_st> Event>
  constexpr After(Event* event) noexcept : handle_(event), kind_(Kind::event) {}

  [[nodiscard]] constexpr Kind kind() const noexcept { return kind_; }
  [[nodiscard]] constexpr void* handle() const noexcept { return handle_; }

 private:
  void* handle_ = nullptr;
  Kind kind_ = Kind::automatic;
};

/// As a timeout: wait for ever.
inline constexpr std::chrono::nanoseconds no_timeout = std::chrono::nanoseconds::max();

namespace detail {

/// Any duration in nanoseconds. A century or more becomes `no_timeout`, and NaN becomes negative.
template <class Rep, class Period>
constexpr std::chrono::nanoseconds saturate(std::chrono::duration<Rep, Period> duration) noexcept {
  constexpr double century_ns = 3.2e18;
  const double ns = std::chrono::duration<double, std::nano>(duration).count();
  if (ns >= century_ns) return no_timeout;
  return std::chrono::nanoseconds(static_cast<std::int64_t>(ns > -century_ns ? ns : -century_ns));
}

}  // namespace detail

/// Any `std::chrono` duration, or nothing for the default. A message's timeout starts anew whenever a piece of it
/// moves. A send or a collective that times out needs its peers' word, and a peer that stays silent then is lost.
class Timeout {
 public:
  constexpr Timeout() = default;
  template <class Rep, class Period>
  constexpr Timeout(std::chrono::duration<Rep, Period> duration) noexcept : value_(detail::saturate(duration)) {}
  template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Timeout(Number) = delete;  // A timeout needs a unit, as in 5s, or is no_timeout.

  [[nodiscard]] constexpr std::optional<std::chrono::nanoseconds> value() const noexcept { return value_; }

 private:
  std::optional<std::chrono::nanoseconds> value_;
};

/// Refers to the caller's `shared_ptr`, which must therefore live until the call has copied it.
class KeepAlive {
 public:
  constexpr KeepAlive() = default;
  constexpr KeepAlive(std::nullptr_t) noexcept {}
  template <class T>
  KeepAlive(const std::shared_ptr<T>& owner) noexcept
      : owner_(&owner), copy_([](const void* erased) -> std::shared_ptr<const void> {
          return *static_cast<const std::shared_ptr<T>*>(erased);
        }) {}
  template <class T>
  void operator=(std::shared_ptr<T>&&) = delete;  // A temporary would be gone before the call: name it.

  [[nodiscard]] std::shared_ptr<const void> copy() const { return owner_ != nullptr ? copy_(owner_) : nullptr; }

 private:
  const void* owner_ = nullptr;
  std::shared_ptr<const void> (*copy_)(const void*) = nullptr;
};

/// Refers to any `Future`, of which a copy, or its `Promise`, must therefore live until the call has copied it.
class Follows {
 public:
  constexpr Follows() = default;
  /// Throws `invalid_argument` if the future is empty.
  template <class T>
  Follows(const Future<T>& future) : state_(&detail::state_of(future)) {}
  template <class T>
  void operator=(Future<T>&&) = delete;  // A temporary would be gone before the call: name it.

  explicit operator bool() const noexcept { return state_ != nullptr; }
  [[nodiscard]] detail::State& state() const noexcept { return *state_; }

 private:
  detail::State* state_ = nullptr;
};

/// The last argument of every operation, written with designated initializers: `{.tag = 7, .after = stream}`.
struct Options {
  int tag = 0;  ///< Not negative, but a receive may give `any_tag`. Ranks must agree on a collective's tag.
  After after{};
  Timeout timeout{};         ///< By default `Config::timeout` or `Config::message_timeout`.
  std::string_view label{};  ///< Shown in reports and traces. Ranks must agree on a collective's label.
  KeepAlive keep_alive{};    ///< Held until the future is ready.
  Follows follows{};         ///< The operation takes its place at once, but waits for this future, and fails with it.
};

// g++ 12 corrupts the heap when an aggregate temporary with a destructor stands in a co_await expression. nvcc
// misjudges libstdc++ 15's std::optional.
#ifndef __CUDACC__
static_assert(std::is_trivially_copyable_v<Options>);
#endif

/// How a reduction combines elements. docs/reference.md says what each does on each type.
enum class Op : std::uint8_t { sum, avg, product, min, max, bit_and, bit_or, bit_xor };

}  // namespace towline
