#pragma once

// Test data in which every seed and every position differ, so that a swapped message or a misplaced chunk shows.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

using Bytes = std::vector<std::byte>;

inline void fill_pattern(std::span<std::byte> data, std::uint64_t seed) {
  std::uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15U;
  std::byte* next = data.data();
  for (std::size_t left = data.size(); left > 0;) {
    word = (word ^ (word >> 29)) * 0xbf58476d1ce4e5b9U + 1;
    const std::size_t step = left < sizeof word ? left : sizeof word;
    std::memcpy(next, &word, step);
    next += step;
    left -= step;
  }
}

inline Bytes pattern(std::size_t size, std::uint64_t seed) {
  Bytes data(size);
  fill_pattern(data, seed);
  return data;
}

inline bool same_bytes(std::span<const std::byte> a, std::span<const std::byte> b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

inline bool is_pattern(std::span<const std::byte> data, std::size_t size, std::uint64_t seed) {
  return same_bytes(data, pattern(size, seed));
}
