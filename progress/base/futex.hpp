#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

#include "progress/base/time.hpp"

// std::atomic::wait has no timeout, so we ask the kernel ourselves.
namespace towline::futex {

enum class Among : std::uint8_t { processes = 0, threads = FUTEX_PRIVATE_FLAG };

/// Sleeps for up to `limit` if `word` still equals `expected`. It may return early for no reason.
inline void wait(std::atomic<std::uint32_t>& word, std::uint32_t expected, Time limit, Among among = Among::threads) {
  const timespec span{limit.count() / 1'000'000'000, limit.count() % 1'000'000'000};
  syscall(SYS_futex, &word, FUTEX_WAIT | static_cast<int>(among), expected, limit == never ? nullptr : &span, nullptr,
          0);
}

inline void wake_all(std::atomic<std::uint32_t>& word, Among among = Among::threads) {
  syscall(SYS_futex, &word, FUTEX_WAKE | static_cast<int>(among), INT_MAX, nullptr, nullptr, 0);
}

}  // namespace towline::futex
