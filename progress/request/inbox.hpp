#pragma once

#include <atomic>
#include <cstdint>
#include <memory_resource>
#include <mutex>
#include <vector>

#include <boost/lockfree/stack.hpp>

#include "progress/base/aba_guard.hpp"
#include "progress/base/threads.hpp"
#include "progress/request/engine_lock.hpp"
#include "progress/request/signal.hpp"

namespace towline {

struct Request;

/// The way from any thread to the engine.
class Inbox {
 public:
  explicit Inbox(std::size_t capacity);
  Inbox(const Inbox&) = delete;
  Inbox& operator=(const Inbox&) = delete;
  ~Inbox();

  // For any thread.

  /// Waits while the queue is full. Returns false, and leaves the request alone, if the inbox no longer takes it.
  bool push(Request& request);
  /// Sends a cancelled request through a second time. The engine keeps it, and so keeps running, until then.
  void push_cancelled(Request& request);
  /// From now on it takes only operations, as late ones. Of those only receives can succeed.
  void close();
  /// From now on it takes nothing.
  void seal();
  [[nodiscard]] const std::shared_ptr<Signals>& signals() const { return signals_; }
  [[nodiscard]] EngineLock& engine_lock() const { return *engine_lock_; }
  /// Requests that were pushed and have not finished. With several submitters it may lag a little.
  [[nodiscard]] std::uint64_t pending() const;
  [[nodiscard]] bool closed() const { return main_.final_count.load() != closed_bit; }
  [[nodiscard]] bool is_consumer() const { return consumed_here == this; }

  /// Has the engine look at a pending request again. The caller needs no handle to the runtime.
  static void ask_to_look_at(Request& request);

  // For the thread that runs the engine.

  void become_consumer() { consumed_here = this; }
  /// The oldest request, or null.
  const Request* peek();
  Request* pop();
  /// Whether a request or a signal waits, or a door has just been shut. Whatever makes it so rings the doorbell
  /// afterwards.
  bool has_news();
  void set_finished(std::uint64_t total) { finished_.store(total, std::memory_order_relaxed); }
  /// Whether it is closed, and all that came before has been popped.
  [[nodiscard]] bool exhausted() const { return main_.exhausted(); }
  /// The same for sealed.
  [[nodiscard]] bool finished() const { return late_.exhausted(); }

 private:
  static constexpr std::uint64_t closed_bit = std::uint64_t{1} << 63;

  /// Counts requests in and out, so that none is on its way once it is shut and the counts meet.
  struct Door {
    bool enter() { return (pushed.fetch_add(1) & closed_bit) == 0; }
    void shut();
    [[nodiscard]] bool exhausted() const { return final_count.load() == popped; }

    // These publish nothing; the queue does that. Each group has a cache line, since different threads write them.
    alignas(64) std::atomic<std::uint64_t> pushed{0};  ///< With `closed_bit`, so that one step counts and checks.
    alignas(64) std::atomic<std::uint64_t> final_count{closed_bit};  ///< `pushed` at the moment of shutting.
    std::uint64_t popped = 0;
    bool seen_shut = false;
  };

  void enqueue(Request& request);
  void take_all();

  /// Boost keeps its nodes behind tagged pointers, where LeakSanitizer cannot see them. It does see their pool.
  static std::pmr::memory_resource* node_pool();
  template <class T>
  struct NodeAllocator : std::pmr::polymorphic_allocator<T> {
    NodeAllocator() : std::pmr::polymorphic_allocator<T>(node_pool()) {}
    template <class U>
    explicit NodeAllocator(const NodeAllocator<U>& /*other*/) : NodeAllocator() {}
  };

  /// A stack that is emptied in one step and read backwards is a queue, and takes half the atomic steps of Boost's own.
  boost::lockfree::stack<Request*, boost::lockfree::allocator<NodeAllocator<Request*>>> queue_;
  std::vector<Request*> taken_;  ///< Out of the queue, oldest first. What the engine's thread submits goes here too.
  std::size_t next_ = 0;
  std::mutex cancelling_;  ///< Keeps the inbox alive under a canceller, which holds no handle to the runtime.

  const std::shared_ptr<Signals> signals_ = std::make_shared<Signals>();
  const EngineLock::Pointer engine_lock_ = EngineLock::make();
  Door main_;
  Door late_;
  alignas(64) AbaGuard aba_guard_;
  alignas(64) std::atomic<std::uint64_t> finished_{0};  ///< Publishes nothing.
};

}  // namespace towline
