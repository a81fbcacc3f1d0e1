#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <ranges>
#include <vector>

#include <towline/detail/export.hpp>
#include <towline/future.hpp>

namespace towline {

/// Ready once every one of `futures` is, so that all their buffers are free. It then holds the error of the first in
/// the list that failed, if any did. The values stay in the futures.
TOWLINE_API Future<void> when_all(std::vector<Future<void>> futures);

/// The index of a future that is ready, failed or not. The others go on. The list must not be empty.
TOWLINE_API Future<std::size_t> when_any(const std::vector<Future<void>>& futures);

namespace detail {

template <class R>
concept Futures = std::ranges::input_range<const R> && std::convertible_to<std::ranges::range_value_t<R>, Future<void>>;

template <Futures R>
std::vector<Future<void>> without_values(const R& futures) {
  std::vector<Future<void>> result;
  std::ranges::copy(futures, std::back_inserter(result));
  return result;
}

}  // namespace detail

template <detail::Futures R>
Future<void> when_all(const R& futures) {
  return when_all(detail::without_values(futures));
}

template <class... T>
Future<void> when_all(const Future<T>&... futures) {
  return when_all(std::vector<Future<void>>{futures...});
}

template <detail::Futures R>
Future<std::size_t> when_any(const R& futures) {
  return when_any(detail::without_values(futures));
}

template <class... T>
Future<std::size_t> when_any(const Future<T>&... futures) {
  return when_any(std::vector<Future<void>>{futures...});
}

}  // namespace towline
