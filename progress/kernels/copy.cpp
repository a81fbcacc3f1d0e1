// A slot's lines are in another core's cache, and a loop that asks for them ahead gets them sooner than `memcpy` does.
// On some CPUs, `memcpy` also crawls when its two ends are a few bytes apart within their pages.

#include "progress/kernels/copy.hpp"

#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <emmintrin.h>
#endif

namespace towline {
namespace {

[[gnu::always_inline]] inline void copy_lines(std::byte* to, const std::byte* from, std::size_t bytes) {
  using Half [[gnu::vector_size(32)]] = char;
  constexpr std::size_t line = 2 * sizeof(Half);
  constexpr std::size_t ahead = 16 * line;
  std::size_t done = std::min(-reinterpret_cast<std::uintptr_t>(to) % line, bytes);
  std::memcpy(to, from, done);
  for (; done + ahead < bytes; done += line) {
    __builtin_prefetch(from + done + ahead);
    for (const std::size_t at : {done, done + sizeof(Half)}) {
      Half half;
      std::memcpy(&half, from + at, sizeof half);
      std::memcpy(to + at, &half, sizeof half);
    }
  }
  std::memcpy(to + done, from + done, bytes - done);
}

#ifdef __x86_64__
[[gnu::target("avx2")]] void copy_with_avx2(std::byte* to, const std::byte* from, std::size_t bytes) {
  copy_lines(to, from, bytes);
}
#endif

}  // namespace

void copy_ahead(std::byte* to, const std::byte* from, std::size_t bytes) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return copy_with_avx2(to, from, bytes);
#endif
  copy_lines(to, from, bytes);
}

void copy_streaming(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __x86_64__
  constexpr std::size_t piece = sizeof(__m128i);
  done = std::min(-reinterpret_cast<std::uintptr_t>(to) % piece, bytes);
  std::memcpy(to, from, done);
  for (; done + piece <= bytes; done += piece) {
    const __m128i value = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + done));
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + done), value);
  }
  _mm_sfence();  // Streaming stores keep no order with others.
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace towline
