#pragma once

// How our threads get on with Python. Dropping a tensor or completing a future may take the GIL, and a thread that asks
// for the GIL while the interpreter finalizes is killed in a way that aborts the process.

#include <pybind11/pybind11.h>

#include <chrono>
#include <optional>

namespace towline::pytorch::interpreter {

/// Called once, with the GIL, when the module is imported.
void open();

/// The process in which its owner was made. A forked child must leave alone what it has only a picture of.
class Origin {
 public:
  Origin();

  [[nodiscard]] bool inherited() const;

 private:
  unsigned forks_;
};

/// Held by a pool thread while it uses torch. If it is false, the interpreter is ending and torch is out of bounds.
class Visit {
 public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();

  explicit operator bool() const { return admitted_; }

 private:
  bool admitted_;
};

/// The program has failed, and Python is about to join its threads. Turns their calls away for good, and has `release`
/// end the waits that they are in. The main thread, which calls this, may communicate again afterwards.
void turn_threads_away(void (*release)());
/// Whether this thread's calls must fail. If one still tries seconds later, it will never stop, so this ends the
/// process.
bool turns_away();

/// From now on, `park_if_ending` parks.
void begin_ending();
/// Refuses visits from the first moment that none is under way. Returns false if none came within `patience`.
bool close_when_idle(std::chrono::duration<double> patience);
void close_now();
bool closed();

/// Releases the GIL if this thread holds it.
class WithoutGil {
 public:
  WithoutGil();

 private:
  std::optional<pybind11::gil_scoped_release> released_;
};

/// How often a waiter looks up, for Ctrl-C.
inline constexpr std::chrono::nanoseconds signal_interval = std::chrono::milliseconds(100);

/// On the main thread, runs Python's signal handlers and throws what they raise. Call it without the GIL.
void check_signals();

/// Never returns to a daemon thread once the interpreter is ending. Call it without the GIL.
void park_if_ending();

}  // namespace towline::pytorch::interpreter
