#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <string>
#include <vector>

#include <towline/join.hpp>
#include <towline/runtime.hpp>

#include "interpreter.hpp"

namespace towline::pytorch {

/// A runtime, which the groups that are its channels share. Every member is safe from any thread.
///
/// It shuts down when the last of them lets go, on a thread of its own: that waits for the peers' answers and for the
/// pool, and whoever lets go may hold the GIL, or be the pool.
class World {
 public:
  /// Whoever holds one may still communicate, so this rank stays in the world.
  using Claim = std::shared_ptr<const void>;

  /// Call it without the GIL. Signal handlers run meanwhile, and what they raise passes through.
  static std::shared_ptr<World> join(Endpoint endpoint, const std::vector<std::string>& addresses, Timeout timeout);

  explicit World(Runtime runtime);
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  /// Once the interpreter has ended, it leaves the runtime to the library's exit handler. That knows the exit status,
  /// and so whether to deliver what is pending.
  ~World();

  [[nodiscard]] Comm comm() const;
  /// Whether it has lost no rank.
  [[nodiscard]] bool intact() const;
  /// Ready once it has shut down.
  [[nodiscard]] std::shared_future<void> ended() const;
  /// Whether this process has it from the one that forked it.
  [[nodiscard]] bool inherited() const { return origin_.inherited(); }
  [[nodiscard]] Claim claim() const { return claims_; }

  // Call these without the GIL.

  /// If nobody has a claim, sees that no operation is left pending. Those that still wait for a silent peer's word
  /// after `patience` fail, as this rank gives itself up.
  void end_unclaimed_operations(std::chrono::nanoseconds patience) const;

  /// The sums over this process's worlds, those that have ended included.
  [[nodiscard]] static Counters counters();
  /// Of all this process's worlds, oldest first.
  [[nodiscard]] static std::vector<Pending> pending();
  /// Waits for the worlds that are shutting down, for `patience` at most.
  static void wait_for_endings(std::chrono::nanoseconds patience);
  /// Shuts all the worlds down, for a process that will run no exit handler.
  static void end_all();

 private:
  class Life;

  interpreter::Origin origin_;
  std::shared_ptr<Life> life_;
  const Claim claims_ = std::make_shared<char>();
};

}  // namespace towline::pytorch
