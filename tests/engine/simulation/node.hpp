#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "progress/engine.hpp"
#include "progress/request/inbox.hpp"
#include "progress/transport/shm/shm_transport.hpp"

namespace towline::simulation {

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
  /// Its program submits nothing more.
  void shut_down();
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

}  // namespace towline::simulation
