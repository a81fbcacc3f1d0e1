#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <string>
#include <type_traits>
#include <vector>

#include <towline/error.hpp>
#include <towline/half.hpp>

namespace towline {

/// `count` elements at `pointer`, in host or CUDA memory. It borrows them: they must live until the future is ready.
template <class T>
class Buffer {
 public:
  Buffer() = default;

  template <std::integral Count>
  Buffer(T* pointer, Count count) : pointer_(pointer), count_(static_cast<std::size_t>(count)) {
    if constexpr (std::is_signed_v<Count>) {
      if (count < 0) throw Error(Errc::invalid_argument, "Buffer: count " + std::to_string(count) + " is negative");
    }
  }

  [[nodiscard]] T* data() const noexcept { return pointer_; }
  [[nodiscard]] std::size_t size() const noexcept { return count_; }
  [[nodiscard]] T* begin() const noexcept { return pointer_; }
  [[nodiscard]] T* end() const noexcept { return pointer_ + count_; }

 private:
  T* pointer_ = nullptr;
  std::size_t count_ = 0;
};

template <class T, std::integral Count>
Buffer(T*, Count) -> Buffer<T>;

}  // namespace towline

template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<towline::Buffer<T>> = true;

namespace towline {

/// A contiguous range of trivially copyable elements.
template <class R>
concept Data = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
    std::is_trivially_copyable_v<std::ranges::range_value_t<R>>;

/// Data that outlives the call: an lvalue, a `std::span` or a `Buffer`, but no temporary container.
template <class R>
concept Input = Data<R> && std::ranges::borrowed_range<R>;

/// An `Input` that is not const.
template <class R>
concept Output = Input<R> && !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;

/// An `Output` with the element type of `In`.
template <class R, class In>
concept OutputFor = Output<R> && std::same_as<std::ranges::range_value_t<R>, std::ranges::range_value_t<In>>;

namespace detail {

enum class Type : std::uint8_t {
  opaque,  ///< Any other trivially copyable type. It can be moved but not reduced.
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

template <class T>
constexpr Type type_of() noexcept {
  if (std::is_same_v<T, bool>) return Type::boolean;
  if (std::is_same_v<T, float16>) return Type::float16;
  if (std::is_same_v<T, bfloat16>) return Type::bfloat16;
  if (std::is_same_v<T, float>) return Type::float32;
  if (std::is_same_v<T, double>) return Type::float64;
  if (!std::is_integral_v<T> && !std::is_same_v<T, std::byte>) return Type::opaque;
  switch (sizeof(T)) {
    case 1: return std::is_signed_v<T> ? Type::int8 : Type::uint8;
    case 2: return std::is_signed_v<T> ? Type::int16 : Type::uint16;
    case 4: return std::is_signed_v<T> ? Type::int32 : Type::uint32;
    case 8: return std::is_signed_v<T> ? Type::int64 : Type::uint64;
    default: return Type::opaque;
  }
}

/// A range with its element type erased.
struct Elements {
  const void* pointer = nullptr;
  std::size_t count = 0;
  std::uint32_t size = 1;  ///< Of one element, in bytes.
  Type type = Type::opaque;
};

template <class R>
Elements elements(R& range) {
  using T = std::ranges::range_value_t<R>;
  return {std::ranges::data(range), static_cast<std::size_t>(std::ranges::size(range)), sizeof(T), type_of<T>()};
}

}  // namespace detail

/// Data of integers, bool, `float16`, `bfloat16`, float or double.
template <class R>
concept Reducible = Data<R> && detail::type_of<std::ranges::range_value_t<R>>()
!= detail::Type::opaque;

/// A list of counts or ranks, copied from braces or from any range of integers.
class Integers {
 public:
  Integers() = default;
  Integers(std::initializer_list<std::int64_t> values) : values_(values) {}

  template <std::integral I>
  Integers(std::initializer_list<I> values) : values_(values.begin(), values.end()) {}

  template <std::ranges::input_range R>
  requires std::integral<std::ranges::range_value_t<R>> Integers(const R& values) {
    for (const auto value : values) values_.push_back(static_cast<std::int64_t>(value));
  }

  [[nodiscard]] const std::vector<std::int64_t>& values() const noexcept { return values_; }

 private:
  std::vector<std::int64_t> values_;
};

}  // namespace towline
