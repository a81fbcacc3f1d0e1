#pragma once

#include <cstdio>
#include <cstdlib>

namespace towline {

[[noreturn, gnu::cold]] inline void assertion_failed(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "[towline] internal error, a fault of the library: %s:%d expects %s\n", file, line, condition);
  std::abort();
}

}  // namespace towline

/// Checked in every build, since going on could give a wrong value. Costly checks belong in `Engine::audit`, and what a
/// peer or a program can get wrong needs an error of its own.
#define TOWLINE_ASSERT(...) \
  ((__VA_ARGS__) ? void() : ::towline::assertion_failed(#__VA_ARGS__, __FILE_NAME__, __LINE__))
