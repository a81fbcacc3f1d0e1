#include "progress/kernels/reduce.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#endif

// The loops are plain C++, inlined into one function per instruction set for the compiler to vectorise.
#define INLINE [[gnu::always_inline]] inline

namespace towline {
namespace {

using detail::Type;

/// A NaN's payload would depend on the order of the operands.
template <class F>
INLINE F canonical(F value) {
  return __builtin_isnan(value) ? std::numeric_limits<F>::quiet_NaN() : value;
}

/// The two selections differ only for zeros of both signs and for NaN. Their bits together are then -0, or a NaN.
template <class F>
INLINE F lesser(F a, F b) {
  using Bits = std::conditional_t<sizeof(F) == 4, std::uint32_t, std::uint64_t>;
  return __builtin_bit_cast(F, __builtin_bit_cast(Bits, a < b ? a : b) | __builtin_bit_cast(Bits, b < a ? b : a));
}

template <Op op, class T>
INLINE T combine(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op == Op::product) return canonical(a * b);
    if (op == Op::min) return canonical(lesser(a, b));
    if (op == Op::max) return canonical(-lesser(-a, -b));
    return canonical(a + b);
  } else {
    using Wrapping = std::make_unsigned_t<decltype(a + b)>;
    if (op == Op::product) return static_cast<T>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
    if (op == Op::min) return a < b ? a : b;
    if (op == Op::max) return a < b ? b : a;
    if (op == Op::bit_and) return static_cast<T>(a & b);
    if (op == Op::bit_or) return static_cast<T>(a | b);
    if (op == Op::bit_xor) return static_cast<T>(a ^ b);
    return static_cast<T>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  }
}

template <Op op, bool write_back, class T>
INLINE void loop(T* to, const T* first, const T* second, std::size_t count, Shares shares) {
  if (op == Op::avg && shares.first + shares.second == shares.total) {
    const auto divisor = static_cast<decltype(T{} + 0)>(shares.total);
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const auto result = static_cast<T>(combine<op, T>(first[i], second[i]) / divisor);
      to[i] = result;
      if constexpr (write_back) const_cast<T*>(second)[i] = result;
    }
  } else {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const T result = combine<op, T>(first[i], second[i]);
      to[i] = result;
      if constexpr (write_back) const_cast<T*>(second)[i] = result;
    }
  }
}

struct Portable {
  template <Op op, class T>
  static void kernel(void* to, const void* first, const void* second, std::size_t bytes, Shares shares);

  static void widen(const float16* from, float* to, std::size_t count) { std::copy_n(from, count, to); }
  static void narrow(const float* from, float16* to, std::size_t count) { std::copy_n(from, count, to); }

  /// The vectoriser does not look inside structs, so bfloat16 is widened from plain integers a block at a time.
  INLINE static void widen(const bfloat16* from, float* to, std::size_t count) {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) to[i] = __builtin_bit_cast(float, std::uint32_t{from[i].bits} << 16);
  }

  /// The kernels leave only the canonical NaN, which this rounding keeps.
  INLINE static void narrow(const float* from, bfloat16* to, std::size_t count) {
#pragma omp simd
    for (std::size_t i = 0; i < count; ++i) {
      const auto all = __builtin_bit_cast(std::uint32_t, from[i]);
      to[i].bits = static_cast<std::uint16_t>((all + 0x7fffU + ((all >> 16) & 1U)) >> 16);
    }
  }
};

/// `count` elements of `data` from `first` on, as floats: in place if they are `wide`, or else converted into `buffer`.
template <class Set, class T>
INLINE const float* as_floats(const T* data, bool wide, std::size_t first, std::size_t count, float* buffer) {
  if (wide) return reinterpret_cast<const float*>(data) + first;
  Set::widen(data + first, buffer, count);
  return buffer;
}

template <class Set, Op op, class T>
INLINE void reduce(T* to, const T* first, const T* second, std::size_t count, Shares shares) {
  if constexpr (std::is_arithmetic_v<T>) {
    if (shares.write_back) return loop<op, true>(to, first, second, count, shares);
    loop<op, false>(to, first, second, count, shares);
  } else {
    constexpr std::size_t block = 512;
    alignas(64) std::array<float, block> a;
    alignas(64) std::array<float, block> b;
    if (shares.wide_second) count /= 2;
    for (std::size_t done = 0; done < count; done += block) {
      const std::size_t now = std::min(block, count - done);
      loop<op, false>(a.data(), as_floats<Set>(first, shares.wide_first, done, now, a.data()),
                      as_floats<Set>(second, shares.wide_second, done, now, b.data()), now, shares);
      if (shares.wide_result) {
        std::copy_n(a.data(), now, reinterpret_cast<float*>(to) + done);
      } else {
        Set::narrow(a.data(), to + done, now);
        if (shares.write_back) std::copy_n(to + done, now, const_cast<T*>(second) + done);
      }
    }
  }
}

template <Op op, class T>
void Portable::kernel(void* to, const void* first, const void* second, std::size_t bytes, Shares shares) {
  reduce<Portable, op>(static_cast<T*>(to), static_cast<const T*>(first), static_cast<const T*>(second),
                       bytes / sizeof(T), shares);
}

#ifdef __x86_64__
struct Avx2 : Portable {
  using Portable::narrow;
  using Portable::widen;

  template <Op op, class T>
  [[gnu::target("avx2")]] static void kernel(void* to, const void* first, const void* second, std::size_t bytes,
                                             Shares shares) {
    reduce<Avx2, op>(static_cast<T*>(to), static_cast<const T*>(first), static_cast<const T*>(second),
                     bytes / sizeof(T), shares);
  }

  // Every CPU with AVX2 has F16C.
  [[gnu::target("avx2,f16c")]] static void widen(const float16* from, float* to, std::size_t count) {
    std::size_t i = 0;
    for (; i + 8 <= count; i += 8) {
      _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
    }
    Portable::widen(from + i, to + i, count - i);
  }

  [[gnu::target("avx2,f16c")]] static void narrow(const float* from, float16* to, std::size_t count) {
    std::size_t i = 0;
    for (; i + 8 <= count; i += 8) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i),
                       _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    }
    Portable::narrow(from + i, to + i, count - i);
  }
};
#endif

template <class Set, class T>
Kernel pick(Op op) {
  if (op == Op::avg) return Set::template kernel<Op::avg, T>;
  if (op == Op::min) return Set::template kernel<Op::min, T>;
  if (op == Op::max) return Set::template kernel<Op::max, T>;
  if constexpr (std::is_integral_v<T>) {
    if (op == Op::bit_and) return Set::template kernel<Op::bit_and, std::uint8_t>;
    if (op == Op::bit_or) return Set::template kernel<Op::bit_or, std::uint8_t>;
    if (op == Op::bit_xor) return Set::template kernel<Op::bit_xor, std::uint8_t>;
  }
  // Signed integers wrap to the same bits as unsigned ones.
  using U = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
  if (op == Op::sum) return Set::template kernel<Op::sum, U>;
  return op == Op::product ? Set::template kernel<Op::product, U> : nullptr;
}

template <class Set>
Kernel pick(Type type, Op op) {
  switch (type) {
    case Type::boolean: return op == Op::avg ? nullptr : pick<Set, std::uint8_t>(op == Op::sum ? Op::bit_or : op);
    case Type::int8: return pick<Set, std::int8_t>(op);
    case Type::uint8: return pick<Set, std::uint8_t>(op);
    case Type::int16: return pick<Set, std::int16_t>(op);
    case Type::uint16: return pick<Set, std::uint16_t>(op);
    case Type::int32: return pick<Set, std::int32_t>(op);
    case Type::uint32: return pick<Set, std::uint32_t>(op);
    case Type::int64: return pick<Set, std::int64_t>(op);
    case Type::uint64: return pick<Set, std::uint64_t>(op);
    case Type::float16: return pick<Set, float16>(op);
    case Type::bfloat16: return pick<Set, bfloat16>(op);
    case Type::float32: return pick<Set, float>(op);
    case Type::float64: return pick<Set, double>(op);
    default: return nullptr;
  }
}

}  // namespace

Kernel kernel_for(Type type, Op op, [[maybe_unused]] Instructions instructions) {
#ifdef __x86_64__
  if (instructions == Instructions::best_available && __builtin_cpu_supports("avx2")) return pick<Avx2>(type, op);
#endif
  return pick<Portable>(type, op);
}

}  // namespace towline
