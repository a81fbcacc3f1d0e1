#pragma once

#include <bit>
#include <cstdint>

namespace towline {

/// IEEE 754 binary16, laid out like CUDA's `__half`. It stores a value; arithmetic goes through float.
struct float16 {
  std::uint16_t bits;

  float16() = default;
  /// Rounds to nearest, ties to even.
  constexpr float16(float value) noexcept : bits(narrow(value)) {}

  constexpr operator float() const noexcept {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t rest = bits & 0x7fffU;
    float magnitude = static_cast<float>(rest) * 0x1p-24F;  // Right for subnormals.
    if (rest >= 0x0400U) magnitude = std::bit_cast<float>((rest << 13) + (112U << 23));
    if (rest >= 0x7c00U) magnitude = std::bit_cast<float>((rest << 13) | 0x7f800000U);
    return std::bit_cast<float>(std::bit_cast<std::uint32_t>(magnitude) | sign);
  }

 private:
  static constexpr std::uint16_t narrow(float value) noexcept {
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t rest = all & 0x7fffffffU;
    std::uint32_t magnitude = (rest - (112U << 23) + 0xfffU + ((rest >> 13) & 1U)) >> 13;
    // Floats near one half are spaced like subnormal halves, so the addition does the rounding.
    if (rest < 0x38800000U) magnitude = std::bit_cast<std::uint32_t>(std::bit_cast<float>(rest) + 0.5F) & 0x7ffU;
    if (rest >= 0x47800000U) magnitude = rest > 0x7f800000U ? 0x7e00U : 0x7c00U;
    return static_cast<std::uint16_t>(magnitude | ((all >> 16) & 0x8000U));
  }
};

/// The upper half of a float, laid out like CUDA's `__nv_bfloat16`.
struct bfloat16 {
  std::uint16_t bits;

  bfloat16() = default;
  /// Rounds to nearest, ties to even.
  constexpr bfloat16(float value) noexcept : bits(narrow(std::bit_cast<std::uint32_t>(value))) {}

  constexpr operator float() const noexcept { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

 private:
  static constexpr std::uint16_t narrow(std::uint32_t all) noexcept {
    const bool nan = (all & 0x7fffffffU) > 0x7f800000U;
    return static_cast<std::uint16_t>((nan ? 0x7fc00000U : all + 0x7fffU + ((all >> 16) & 1U)) >> 16);
  }
};

}  // namespace towline
