#pragma once

#include <atomic>
#include <memory>

#include "interpreter.hpp"

namespace towline::pytorch {

/// This process's `T`. A forked child gets a new one, since its parent's may be locked by a thread that is not there.
/// None is ever destroyed, since daemon threads may use it during exit.
template <class T>
T& per_process() {
  struct Owned {
    interpreter::Origin origin;
    T value;
  };
  static constinit std::atomic<Owned*> current{nullptr};  // Publishes what it points to.
  Owned* found = current.load();
  if (found != nullptr && !found->origin.inherited()) return found->value;
  auto made = std::make_unique<Owned>();
  return current.compare_exchange_strong(found, made.get()) ? made.release()->value : found->value;
}

}  // namespace towline::pytorch
