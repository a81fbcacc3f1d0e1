#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <towline/detail/state.hpp>

namespace towline {

/// An operation that a future stands for, and that has not ended.
struct Source {
  detail::Watch operation;  ///< Of a `Request`.
  bool held = false;        ///< The program has a future of it, or of a `when_all` on the way to it.
};

/// The futures that a pending `when_all` waits for.
struct Constituents {
  /// The operations among them, and among those of their own `when_all`s. Any thread may ask.
  static std::vector<Source> sources(const std::shared_ptr<Constituents>& constituents);

  std::mutex mutex;  ///< Their `when_all` reads them freely, and locks it to let go of them.
  std::vector<detail::Watch> states;
};

/// The state of a `when_all`.
struct Combination final : detail::State {
  explicit Combination(std::vector<detail::Watch> states);

  /// Apart from the state, whose error may be the program's, so that a progress thread can hold them.
  const std::shared_ptr<Constituents> constituents = std::make_shared<Constituents>();
  bool borrows = false;  ///< As in `Request`.

 private:
  void unwound() noexcept override;

  const int exceptions_at_start_ = std::uncaught_exceptions();
};

/// Whether it is the state of an operation that borrows buffers, or stands for one.
bool borrows_buffers(const detail::State& state);

}  // namespace towline
