#pragma once

#include <cstddef>

#include <towline/detail/elements.hpp>
#include <towline/options.hpp>

namespace towline {

/// How many ranks each operand of a reduction stands for, out of how many. Only `avg` needs to know.
/// For 16-bit floats it also says which of the three are kept as `float`.
struct Shares {
  /// The bytes of the first operand, and of the result, that go with this many of the second.
  [[nodiscard]] std::size_t first_bytes(std::size_t bytes) const {
    return bytes << int{wide_first} >> int{wide_second};
  }
  [[nodiscard]] std::size_t result_bytes(std::size_t bytes) const {
    return bytes << int{wide_result} >> int{wide_second};
  }

  int first = 1;
  int second = 1;
  int total = 2;
  bool wide_first = false;
  bool wide_second = false;
  bool wide_result = false;
  bool write_back = false;  ///< The result also replaces the second operand, if neither is wide.
};

/// Sets `to` to `first` op `second`, element by element. `second` has `bytes`, and `to` may be either operand. Swapping
/// the operands changes no bit of the result, which is how ranks that combine in different orders still agree.
using Kernel = void (*)(void* to, const void* first, const void* second, std::size_t bytes, Shares shares);

/// Whether each step would round to 16 bits.
inline bool rounds_to_short(detail::Type type, Op op) {
  return (type == detail::Type::float16 || type == detail::Type::bfloat16) && op != Op::min && op != Op::max;
}

enum class Instructions : bool { portable, best_available };

/// Null if `op` has no meaning for `type`. Both sets of instructions give the same bits.
Kernel kernel_for(detail::Type type, Op op, Instructions instructions = Instructions::best_available);

}  // namespace towline
