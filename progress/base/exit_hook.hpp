#pragma once

#include <unistd.h>

#include <atomic>
#include <cstdlib>

// Runs a handler before all others at exit. Exit handlers and the destructors of statics run newest first, so ours must
// be registered last. `exit` destroys its caller's thread-locals before it runs any, so one of those registers it.
namespace towline::exit_hook {

using Handler = void (*)(int status, void* unused);
/// The handler may be called many times, at any point of the exit. The atomic publishes nothing.
inline constinit std::atomic<Handler> handler{nullptr};

/// Puts `handler` first, should this thread call `exit`.
inline void arm() {
  struct Hook {
    ~Hook() {
      // A thread that merely ends looks the same, and leaves its entry in the C library's list. Hence the bound.
      static constinit std::atomic<long> entries{0};
      const Handler first = handler;
      if (first != nullptr && (gettid() == getpid() || ++entries <= 1024)) on_exit(first, nullptr);
    }
  };
  static constinit thread_local bool armed = false;
  if (armed) return;
  armed = true;
  thread_local const Hook hook;
}

}  // namespace towline::exit_hook
