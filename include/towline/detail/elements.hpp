#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <ranges>
#include <type_traits>

#include <towline/half.hpp>

namespace towline::detail {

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

// What an operation asks of its data. Compilers name the variable that was false, and look no further into it. They
// also print the line that tests it, so each of those lines gives its remedy.

template <class R>
inline constexpr bool is_contiguous_range = (std::ranges::contiguous_range<R> && std::ranges::sized_range<R>);
template <class R>
inline constexpr bool has_trivially_copyable_elements = std::is_trivially_copyable_v<std::ranges::range_value_t<R>>;
template <class R>
inline constexpr bool outlives_the_call = std::ranges::borrowed_range<R>;
template <class R>
inline constexpr bool can_be_kept =
    !std::is_same_v<std::remove_const_t<R>, std::initializer_list<std::ranges::range_value_t<R>>>;
template <class R>
inline constexpr bool is_writable = !std::is_const_v<std::remove_reference_t<std::ranges::range_reference_t<R>>>;
template <class R>
inline constexpr bool has_reducible_elements = type_of<std::ranges::range_value_t<R>>() != Type::opaque;
template <class In, class Out>
inline constexpr bool have_one_element_type =
    std::is_same_v<std::ranges::range_value_t<In>, std::ranges::range_value_t<Out>>;
template <class T>
inline constexpr bool is_number = type_of<T>() != Type::opaque;
template <class T>
inline constexpr bool is_plain_value = std::is_trivially_copyable_v<T>&& std::is_same_v<T, std::decay_t<T>> &&
                                       !std::is_pointer_v<T> && !std::ranges::borrowed_range<T>;
template <class T>
inline constexpr bool is_not_bool = !std::is_same_v<T, bool>;

// clang-format off
template <class R>
concept Data = is_contiguous_range<R> &&  // Pass a vector, an array, a span or Buffer{pointer, count}.
               has_trivially_copyable_elements<R>;  // Serialize them first.

template <class R>
concept Sendable = Data<R> && can_be_kept<R>;  // Pass a std::array.

template <class R>
concept Input = Data<R> && outlives_the_call<R>;  // Name the container, and keep it until the future is ready.

template <class R>
concept Output = Input<R> && is_writable<R>;  // The operation writes it, so it cannot be const.

template <class Out, class In>
concept OutputFor = Output<Out> && have_one_element_type<In, Out>;  // `in` and `out` must agree.

template <class R>
concept Reducible = Data<R> && has_reducible_elements<R>;  // Integers, bool, float16, bfloat16, float or double.

template <class T>
concept Number = is_number<T>;  // An integer, bool, float16, bfloat16, float or double. For several, use all_reduce.

template <class T>
concept Element = is_plain_value<T> &&  // Trivially copyable and not const, and no pointer, span or built-in array.
                  is_not_bool<T>;  // std::vector<bool> packs its bits, so use char.
// clang-format on

}  // namespace towline::detail
