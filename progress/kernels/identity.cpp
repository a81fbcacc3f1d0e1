#include "progress/kernels/identity.hpp"

#include <algorithm>
#include <cstring>
#include <limits>

namespace towline {
namespace {

template <class T>
T identity_of(Op op) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    if (op == Op::min) return Limits::max();
    if (op == Op::max) return Limits::min();
    return static_cast<T>(op == Op::bit_and ? -1 : 1);
  } else {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (op == Op::min) return infinity;
    return op == Op::max ? -infinity : 1.0F;
  }
}

template <class T>
void fill(void* to, std::size_t count, Op op) {
  if (op == Op::sum || op == Op::bit_or || op == Op::bit_xor) {
    std::memset(to, 0, count * sizeof(T));
  } else {
    std::fill_n(static_cast<T*>(to), count, identity_of<T>(op));
  }
}

}  // namespace

void fill_with_identity(void* to, std::size_t count, detail::Type type, Op op) {
  switch (type) {
    using enum detail::Type;
    case boolean: return fill<bool>(to, count, op);
    case int8: return fill<std::int8_t>(to, count, op);
    case int16: return fill<std::int16_t>(to, count, op);
    case uint16: return fill<std::uint16_t>(to, count, op);
    case int32: return fill<std::int32_t>(to, count, op);
    case uint32: return fill<std::uint32_t>(to, count, op);
    case int64: return fill<std::int64_t>(to, count, op);
    case uint64: return fill<std::uint64_t>(to, count, op);
    case float16: return fill<towline::float16>(to, count, op);
    case bfloat16: return fill<towline::bfloat16>(to, count, op);
    case float32: return fill<float>(to, count, op);
    case float64: return fill<double>(to, count, op);
    default: return fill<std::uint8_t>(to, count, op);
  }
}

}  // namespace towline
