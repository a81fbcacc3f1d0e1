#include "interpreter.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace towline::pytorch::interpreter {
namespace {

constexpr unsigned closed_bit = 1U << 31;

std::atomic<unsigned> visits{0};  ///< Those under way, and `closed_bit`.
std::atomic<bool> ending{false};
std::atomic<bool> failed{false};  ///< Publishes `failed_at`.
std::chrono::steady_clock::time_point failed_at;
thread_local bool excused = false;
thread_local bool visiting = false;
unsigned long main_thread = 0;
unsigned forks = 0;  ///< How many lie between this process and the one that imported the module.

bool on_main_thread() { return PyThread_get_thread_ident() == main_thread; }

/// Only the thread that forked is there, and Python makes it the main one.
void begin_child() {
  ++forks;
  main_thread = PyThread_get_thread_ident();
  visits = visiting ? 1 : 0;
  ending = false;
  failed = false;
}

}  // namespace

void open() {
  main_thread = pybind11::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
  if (pthread_atfork(nullptr, nullptr, begin_child) != 0) throw std::bad_alloc();
}

Origin::Origin() : forks_(forks) {}

bool Origin::inherited() const { return forks_ != forks; }

Visit::Visit() : admitted_((visits.fetch_add(1) & closed_bit) == 0) { visiting = true; }

Visit::~Visit() {
  visiting = false;
  visits.fetch_sub(1);
}

void turn_threads_away(void (*release)()) {
  failed_at = std::chrono::steady_clock::now();
  failed = true;
  release();
  excused = true;
}

bool turns_away() {
  if (!failed || excused) return false;
  const WithoutGil released;
  park_if_ending();
  if (ending || std::chrono::steady_clock::now() - failed_at < std::chrono::seconds(3)) return true;
  std::fputs("towline: the program has failed, but a thread keeps communicating, so this rank exits now\n", stderr);
  std::_Exit(1);
}

void begin_ending() { ending = true; }

bool close_when_idle(std::chrono::duration<double> patience) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (unsigned idle = 0; !visits.compare_exchange_strong(idle, closed_bit) && !closed(); idle = 0) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void close_now() { visits.fetch_or(closed_bit); }

bool closed() { return (visits.load() & closed_bit) != 0; }

WithoutGil::WithoutGil() {
  if (Py_IsInitialized() != 0 && PyGILState_Check() != 0) released_.emplace();
}

void check_signals() {
  if (!on_main_thread() || Py_IsInitialized() == 0) return;
  const pybind11::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw pybind11::error_already_set();
}

void park_if_ending() {
  if (!ending || on_main_thread() || visiting) return;
  for (;;) pause();
}

}  // namespace towline::pytorch::interpreter
