#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <queue>
#include <set>
#include <vector>

#include "connections.hpp"
#include "engine/transport/heap_segment.hpp"
#include "progress/engine.hpp"
#include "progress/request/inbox.hpp"
#include "progress/transport/shm/shm_transport.hpp"

// Many real engines on one thread, with a virtual clock. All that happens follows from the seed.
namespace towline::simulation {

class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  int below(std::size_t bound) { return static_cast<int>((mix(state_, ++draws_) >> 32) * bound >> 32); }
  bool percent(int chance) { return below(100) < chance; }
  template <class T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  /// Spread evenly over the orders of magnitude from a microsecond up to `longest`.
  Time delay(Time longest) {
    return std::chrono::microseconds(1) + Time(longest.count() * below(1024) >> (10 + below(10)));
  }

 private:
  std::uint64_t state_;
  std::uint64_t draws_ = 0;
};

class World;

/// One rank: its engine, its end of the wire, and its GPU. The real rings carry what stays on its host.
class Node final : public Transport, public Device {
  World& world_;  ///< First, as the engine connects to a peer as it starts.

 public:
  Node(World& world, const Config& config, int rank, int size, const shm::Node& host);

  /// A device address for host memory. Touching it faults.
  Memory on_device(std::byte* host);
  /// A gate that runs `before` and then fires, or fails, after `delay`.
  GatePtr gate(Time delay, std::function<void()> before, bool fails);
  /// Has the engine take a turn soon.
  void nudge(Time delay);
  /// A caller that waits takes up to this many turns, by the rules of `Driver`, and then rings for the progress thread.
  void run_as_caller(int turns);
  /// It takes no turn until all the others have ended. Then it hears that it is lost, so that its engine can end too.
  void kill();
  void wake_the_dead();
  [[nodiscard]] bool killed() const { return killed_; }
  /// What it sends to this one peer is held up for `span`.
  void stall_link(int peer, Time span);
  void hear_breakage(int peer, Breakage breakage);
  void hear_expulsion(int peer);
  [[nodiscard]] Time last_delivery(int peer) const { return last_delivery_[peer]; }

  void send_packet(int peer, std::span<std::byte> packet, Completion& completion) override;
  [[nodiscard]] bool over_tcp(int peer) const override;
  void send_chunk(int peer, int slot, std::span<const std::byte> chunk, Completion& completion) override;
  void receive_chunk(int peer, int slot, std::span<std::byte> chunk, Completion& completion) override;
  /// Unlike MPI, it lets go of every chunk.
  void disconnect(int peer) override;
  void expel(int peer) override;
  void watch(int peer) override;
  bool poll(const Listener& listener) override;

  GatePtr copy(Memory to, Memory from, std::size_t bytes) override;
  void make_current() override {}
  [[nodiscard]] std::span<std::byte> pinned() const override { return {pinned_.get(), context.config.pinned_bytes}; }
  [[nodiscard]] bool reaches_slots() const override { return reaches_slots_; }

  Log log;
  Inbox inbox;
  ClosedChannels closed;
  Context context;
  shm::ShmTransport transport;
  Engine engine;
  std::size_t queued = 0;   ///< In the inbox.
  std::size_t untaken = 0;  ///< The messages that it still held at the very end.
  Time frozen_until{};
  Time cut_off_until{};  ///< Its packets are held up.
  int copies_before_fault = -1;
  bool copy_failed = false;
  std::function<void()> after_turn = [] {};

 private:
  /// Where a chunk and its receive meet.
  struct Meeting {
    Node* sender = nullptr;
    std::span<const std::byte> from;
    Time arrival{};
    Completion* sent = nullptr;
    std::span<std::byte> to;
    Completion* received = nullptr;
  };

  void turn();
  bool turn_engine();
  void insist_on_progress_thread() const;
  void note_use_of_transport() const;
  void sleep();
  void wake_if_rung();
  void match(int sender, int slot);
  void complete(Completion& completion, std::size_t bytes);

  shm::Node host_;
  std::optional<std::uint32_t> marked_;  ///< Its doorbell, while it sleeps.
  std::unique_ptr<std::byte[]> pinned_;
  bool reaches_slots_;
  std::vector<std::pair<int, std::vector<std::byte>>> packets_;
  std::vector<std::pair<Completion*, std::size_t>> completions_;
  std::map<std::pair<int, int>, Meeting> slots_;  ///< By sender and tag.
  std::list<Meeting> arriving_;                   ///< On the wire to this rank.
  std::set<int> disconnected_;
  std::vector<std::pair<int, std::optional<Breakage>>> bad_news_;  ///< With no breakage, an expulsion.
  std::vector<Time> last_delivery_;                                ///< Of a packet to each peer.
  Time next_turn_ = never;
  Time idle_since_{};
  bool caller_has_engine_ = false;
  bool over_ = false;  ///< Shutdown is. It may still give out messages.
  bool finished_ = false;
  bool killed_ = false;
  bool dead_ = false;  ///< Until `wake_the_dead`.
};

class World {
 public:
  /// `placement` has each rank's host. Its ranks share memory if the config says so.
  World(std::uint64_t seed, const Config& config, std::vector<int> placement, Time latency, Tree control = {},
        bool is_joined = false);

  void after(Time delay, std::function<void()> event);
  /// Runs events until `done` says so. Ten virtual minutes count as a hang, beyond the time on the links.
  void run_until(const std::function<bool()>& done);
  /// Until every rank has shut down, and nothing is left on the wire.
  void run_to_end();

  /// How long bytes that leave now take to reach another host. Each host's link carries one thing at a time
  /// each way.
  Time transit(int from, int to, std::size_t bytes);

  double link_bytes_per_second = 0;  ///< With none, only `latency` counts.
  Time link_delay{};
  Random random;
  Time now{};
  Time latency;  ///< The longest.
  Tree tree;
  const bool joined;
  const Time lost_after;
  int ranks_over = 0;
  int ranks_dead = 0;
  bool may_leave_packets = false;  ///< A rank is lost, or stood still in the last step of shutdown.
  Time longest_transit{};
  std::vector<int> hosts;
  std::deque<Doorbell> doorbells;
  std::deque<HeapSegment> segments;
  Connections connections{*this, static_cast<int>(hosts.size())};
  std::deque<Node> nodes;

 private:
  [[nodiscard]] std::string pending() const;
  shm::Node make_host(const std::vector<int>& ranks);

  /// When, in which order among those of that moment, and where in `actions_`.
  using Event = std::tuple<Time, std::uint32_t, std::uint32_t>;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  std::vector<std::function<void()>> actions_;
  std::vector<std::uint32_t> free_actions_;
  std::uint32_t scheduled_ = 0;
  Time on_links_{};
  std::map<int, Time> sending_until_;  ///< By host.
  std::map<int, Time> receiving_until_;
};

/// Aborts unless the condition holds: engines cannot be unwound in mid-flight.
void insist(bool condition, std::string_view what);

}  // namespace towline::simulation
