#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "progress/base/descriptor.hpp"

// A forked child has a copy of its parent's runtimes, but not their threads. It must leave them alone, and may start
// joined worlds of its own.
namespace towline {

/// Counts the forks since `watch_for_forks`. It is written only in a child, before that can have a second thread.
inline constinit std::uint32_t forks_so_far = 0;

void watch_for_forks();
/// Whether this process was forked from one that had a runtime, and has started none of its own.
bool in_forked_child();
/// This process is about to start a runtime of its own.
void stop_being_forked_child();
/// Throws `launch`.
[[noreturn]] void refuse_forked_child();

/// Tells whether an object was made by this process.
class Origin {
 public:
  [[nodiscard]] bool inherited() const { return forks_ != forks_so_far; }
  /// Throws `launch` in a forked child.
  void require_own() const {
    if (inherited()) refuse_forked_child();
  }

 private:
  std::uint32_t forks_ = forks_so_far;
};

/// This process's one `T`. A forked child gets a new one. None is destroyed, since they are needed during exit.
template <class T>
T& of_this_process() {
  struct Instance {
    Origin origin;
    T value{};
    Instance* parents = nullptr;  ///< So that leak checkers still see it.
  };
  static constinit std::atomic<Instance*> current{nullptr};  // Publishes the instance.
  Instance* seen = current.load(std::memory_order_acquire);
  if (seen != nullptr && !seen->origin.inherited()) return seen->value;
  auto* made = new Instance;
  made->parents = seen;
  if (current.compare_exchange_strong(seen, made, std::memory_order_acq_rel)) return made->value;
  delete made;
  return seen->value;
}

/// A descriptor that a forked child closes. A child that kept a socket open would hide its parent's death.
class PrivateDescriptor {
 public:
  PrivateDescriptor() = default;
  /// No fork comes between `open` and the descriptor's registration. Throws `std::system_error` if it returns -1.
  explicit PrivateDescriptor(const std::function<int()>& open);
  PrivateDescriptor(PrivateDescriptor&& other) noexcept
      : number_(std::exchange(other.number_, -1)), origin_(other.origin_) {}
  PrivateDescriptor& operator=(PrivateDescriptor other) noexcept {
    std::swap(number_, other.number_);
    std::swap(origin_, other.origin_);
    return *this;
  }
  ~PrivateDescriptor();

  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
  Origin origin_;
};

}  // namespace towline
