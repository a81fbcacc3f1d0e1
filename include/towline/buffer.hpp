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

namespace towline {

/// `count` elements at `pointer`, in host or CUDA memory. It borrows them: they must live until the future is ready.
template <class T>
class Buffer {
  static_assert(!std::is_void_v<T>, "Buffer needs an element type: cast the pointer, for example to std::byte*");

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
