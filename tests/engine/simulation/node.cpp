#include "node.hpp"

#include <cstring>

#include "world.hpp"

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::uintptr_t device_bit = std::uintptr_t{1} << 54;

std::byte* flip(std::byte* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<std::uintptr_t>(address) ^ device_bit);
}

bool has_late_ping(std::span<const std::byte> packet) {
  bool found = false;
  const auto look = [&]<class Envelope>(const Envelope& /*envelope*/, bool counted) {
    found |= std::is_same_v<Envelope, wire::Ping> && !counted;
  };
  while (!packet.empty()) insist(wire::read(packet, look), "a packet is malformed");
  return found;
}

class TimedGate final : public Gate {
 public:
  TimedGate(bool fails, std::function<void()> on_query) : fails_(fails), on_query_(std::move(on_query)) {}
  bool fired() override {
    on_query_();
    if (*due && fails_) throw Error(Errc::cuda, "a simulated fault");
    return *due;
  }
  void release() noexcept override { delete this; }

  std::shared_ptr<bool> due = std::make_shared<bool>(false);

 private:
  bool fails_;
  std::function<void()> on_query_;
};

}  // namespace

Node::Node(World& world, const Config& config, int rank, int size, const shm::Node& host)
    : world_(world),
      log(rank, config.log_level),
      inbox(config.queue_capacity),
      context{config, rank, size, log, world.hosts, world.tree, {}, world.joined},
      transport(context, *this, host, Outbox::packet_bytes(config)),
      engine(context, {transport, transport.slots()}, closed),
      host_(host),
      pinned_(new std::byte[config.pinned_bytes]),
      reaches_slots_(world.random.percent(80)),
      last_delivery_(size) {}

void Node::shut_down() {
  inbox.close();
  inbox.seal();
  nudge({});
}

void Node::kill() {
  if (killed_ || over_) return;
  killed_ = true;
  dead_ = true;
  ++world_.ranks_dead;
  world_.connections.note_end(context.rank, true);
}

void Node::wake_the_dead() {
  if (!std::exchange(dead_, false)) return;
  --world_.ranks_dead;
  bad_news_.clear();
  for (int peer = 0; peer < context.size; ++peer) {
    if (peer != context.rank) hear_expulsion(peer);
  }
}

void Node::stall_link(int peer, Time span) {
  if (peer != context.rank) last_delivery_[peer] = std::max(last_delivery_[peer], world_.now + span);
}

void Node::hear_breakage(int peer, Breakage breakage) {
  if (over_ || (breakage != Breakage::died && disconnected_.contains(peer))) return;
  bad_news_.emplace_back(peer, breakage);
  nudge(world_.random.delay(world_.latency));
}

void Node::hear_expulsion(int peer) {
  if (over_) return;
  bad_news_.emplace_back(peer, std::nullopt);
  nudge(world_.random.delay(world_.latency));
}

void Node::expel(int peer) { world_.connections.expel(context.rank, peer); }

void Node::watch(int peer) { world_.connections.connect(context.rank, peer); }

void Node::nudge(Time delay) {
  const Time due = std::max(world_.now + delay, frozen_until);
  if (due >= next_turn_) return;
  next_turn_ = due;
  world_.after(due - world_.now, [this, due] {
    if (next_turn_ == due) turn();
  });
}

void Node::run_as_caller(int turns) {
  if (dead_) return;
  if (world_.now < frozen_until) return world_.after(frozen_until - world_.now, [=, this] { run_as_caller(turns); });
  if (turns == 0 || transport.polls_mpi() || inbox.closed() || engine.needs_progress_thread()) {
    world_.doorbells[context.rank].ring();
    return wake_if_rung();
  }
  caller_has_engine_ = true;
  turn_engine();
  caller_has_engine_ = false;
  world_.after(world_.random.delay(world_.latency), [=, this] { run_as_caller(turns - 1); });
}

void Node::insist_on_progress_thread() const { insist(!caller_has_engine_, "a caller has called MPI or a GPU"); }

void Node::note_use_of_transport() const {
  if (!world_.joined) insist_on_progress_thread();
}

/// Returns whether there was any work.
bool Node::turn_engine() {
  context.now = world_.now;
  for (int most = 1 + world_.random.below(8); most > 0 && queued > 0; --most, --queued) {
    if (caller_has_engine_ && inbox.peek()->needs_progress_thread) break;
    engine.admit(*inbox.pop());
  }
  inbox.signals()->take_each([this](auto&& news) { engine.notice(news); });
  if (inbox.exhausted()) engine.leave();
  const bool worked = engine.turn();
  if (worked) engine.audit();
  world_.may_leave_packets |= !engine.status().lost.empty();
  insist(!context.fatal_error, context.fatal_error.text);
  const std::size_t credit = std::min(context.config.credit_bytes * context.size, Credit::total(context.config));
  insist(context.counters.bytes_held <= credit + Credit::total(context.config), "more is held than credits allow");
  after_turn();
  for (const shm::Node::Member& member : host_.members) world_.nodes[member.rank].wake_if_rung();
  return worked;
}

void Node::turn() {
  next_turn_ = never;
  if (finished_ || dead_) return;
  if (world_.now < frozen_until) return nudge({});
  marked_.reset();
  const bool worked = turn_engine();
  over_ |= engine.over();
  if (over_) world_.connections.note_end(context.rank, false);
  finished_ = over_ && inbox.finished() && engine.status().pending == 0;
  if (worked || queued > 0 || inbox.signals()->any()) idle_since_ = world_.now;
  if (!finished_ && idle_since_ == world_.now) return nudge(world_.random.delay(world_.latency));
  if (!finished_) return sleep();
  untaken = engine.status().messages_held;
  engine.drop_untaken();
  insist(engine.status().messages_held == 0, "a message is left after shutdown");
  insist((packets_.empty() && slots_.empty()) || world_.may_leave_packets, "something is on the wire after shutdown");
  ++world_.ranks_over;
}

/// It trusts the engine's word on when it needs a turn, so that a lost ring or a forgotten timer hangs the job.
void Node::sleep() {
  marked_ = world_.doorbells[context.rank].mark();
  const Time until_alarm = std::max(engine.next_alarm() - world_.now, Time{});
  const Time until_poll = std::clamp<Time>(world_.now - idle_since_, 40ms, 4s);
  const bool polls = transport.polls_mpi() || !engine.activity().until_alarm;
  const Time span = polls ? std::min(until_alarm, until_poll) : until_alarm;
  if (transport.has_news() || !bad_news_.empty()) return nudge(world_.random.delay(world_.latency));
  if (span < 1h) nudge(span);
}

void Node::wake_if_rung() {
  if (!marked_ || *marked_ == world_.doorbells[context.rank].mark()) return;
  marked_.reset();
  nudge(world_.random.delay(world_.latency));
}

void Node::complete(Completion& completion, std::size_t bytes) {
  world_.after(world_.random.delay(world_.latency), [this, &completion, bytes] {
    insist(!over_ || world_.may_leave_packets, "a rank ended with a buffer still in the transport");
    completions_.emplace_back(&completion, bytes);
    nudge(world_.random.delay(world_.latency));
  });
}

bool Node::over_tcp(int peer) const {
  return context.config.link == LinkKind::automatic
             ? peer % 2 == 1
             : context.config.link == LinkKind::tcp && world_.hosts[peer] != world_.hosts[context.rank];
}

void Node::send_packet(int peer, std::span<std::byte> packet, Completion& completion) {
  note_use_of_transport();
  insist(packet.size() <= Outbox::packet_bytes(context.config), "a packet is larger than its receive");
  world_.may_leave_packets |= has_late_ping(packet.subspan(prefix_bytes));
  watch(peer);
  const Time passable_at = world_.connections.passable_at(context.rank, peer);
  const Time leaves = peer == context.rank ? world_.now : std::max(passable_at, cut_off_until);
  last_delivery_[peer] = std::max(last_delivery_[peer], leaves + world_.transit(context.rank, peer, packet.size()) +
                                                            world_.random.delay(world_.latency));
  world_.after(last_delivery_[peer] - world_.now, [this, &to = world_.nodes[peer], packet, &completion] {
    insist(!to.over_ || world_.may_leave_packets, "a packet came after its receiver had ended");
    const bool arrives = &to == this || (world_.connections.delivers(context.rank, to.context.rank) && !to.dead_);
    if (arrives && !to.over_)
      to.packets_.emplace_back(context.rank, std::vector(packet.begin() + prefix_bytes, packet.end()));
    to.nudge(world_.random.delay(world_.latency));
    complete(completion, 0);
  });
}

void Node::send_chunk(int peer, int slot, std::span<const std::byte> chunk, Completion& completion) {
  note_use_of_transport();
  if (disconnected_.contains(peer)) return complete(completion, 0);
  Meeting& there = world_.nodes[peer].slots_[{context.rank, slot}];
  insist(std::exchange(there.sent, &completion) == nullptr, "two chunks are sent to one slot");
  there.sender = this;
  there.from = chunk;
  there.arrival = world_.connections.passable_at(context.rank, peer) + world_.transit(context.rank, peer, chunk.size());
  world_.nodes[peer].match(context.rank, slot);
}

void Node::receive_chunk(int peer, int slot, std::span<std::byte> chunk, Completion& completion) {
  note_use_of_transport();
  if (disconnected_.contains(peer)) return complete(completion, 0);
  Meeting& here = slots_[{peer, slot}];
  insist(std::exchange(here.received, &completion) == nullptr, "two receives are posted on one slot");
  here.to = chunk;
  match(peer, slot);
}

void Node::disconnect(int peer) {
  disconnected_.insert(peer);
  for (Meeting& meeting : arriving_) {
    if (meeting.sender->context.rank == peer && meeting.received != nullptr)
      complete(*std::exchange(meeting.received, nullptr), 0);
  }
  for (Meeting& meeting : world_.nodes[peer].arriving_) {
    if (meeting.sender == this && meeting.sent != nullptr) complete(*std::exchange(meeting.sent, nullptr), 0);
  }
  for (auto& [key, meeting] : slots_) {
    if (key.first == peer && meeting.received != nullptr) complete(*std::exchange(meeting.received, nullptr), 0);
  }
  for (auto& [key, meeting] : world_.nodes[peer].slots_) {
    if (key.first == context.rank && meeting.sent != nullptr) complete(*std::exchange(meeting.sent, nullptr), 0);
  }
}

void Node::match(int sender, int slot) {
  const auto meeting = slots_.find({sender, slot});
  if (meeting->second.sent == nullptr || meeting->second.received == nullptr) return;
  const Time delay = std::max(meeting->second.arrival - world_.now, Time{}) + world_.random.delay(world_.latency);
  const auto pair = arriving_.insert(arriving_.end(), slots_.extract(meeting).mapped());
  world_.after(delay, [this, pair] {
    insist(pair->from.size() <= pair->to.size(), "a chunk is larger than its receive");
    if (pair->sender != this && pair->received != nullptr &&
        !world_.connections.delivers(pair->sender->context.rank, context.rank)) {
      if (pair->sent != nullptr) pair->sender->complete(*std::exchange(pair->sent, nullptr), 0);
      return;
    }
    const bool both_wait = pair->sent != nullptr && pair->received != nullptr;
    if (both_wait) std::ranges::copy(pair->from, pair->to.begin());
    if (pair->received != nullptr) complete(*pair->received, both_wait ? pair->from.size() : 0);
    if (pair->sent != nullptr) pair->sender->complete(*pair->sent, 0);
    arriving_.erase(pair);
  });
}

bool Node::poll(const Listener& listener) {
  note_use_of_transport();
  const bool any = !bad_news_.empty() || !packets_.empty() || !completions_.empty();
  for (const auto& [completion, bytes] : std::exchange(completions_, {})) completion->completed(bytes);
  for (const auto& [peer, packet] : std::exchange(packets_, {})) listener.on_packet(peer, packet);
  for (const auto& [peer, breakage] : std::exchange(bad_news_, {})) {
    if (breakage) {
      listener.on_breakage(peer, *breakage);
    } else {
      listener.on_expulsion(peer);
    }
  }
  return any;
}

Memory Node::on_device(std::byte* host) { return {flip(host), this}; }

GatePtr Node::gate(Time delay, std::function<void()> before, bool fails) {
  auto* gate = new TimedGate(fails, [this] { insist_on_progress_thread(); });
  world_.after(delay, [this, due = gate->due, before = std::move(before)] {
    before();
    *due = true;
    ++gate_news;
    nudge(world_.random.delay(world_.latency));
  });
  return GatePtr(gate);
}

GatePtr Node::copy(Memory to, Memory from, std::size_t bytes) {
  insist_on_progress_thread();
  const auto reach = [&](Memory memory) {
    const auto lies_in = [&](std::span<std::byte> range) {
      return memory.pointer >= range.data() && memory.pointer + bytes <= range.data() + range.size();
    };
    const bool in_slot = std::ranges::any_of(host_.members, [&](const shm::Node::Member& member) {
      return lies_in(host_.layout.pool(member.segment, SlotKind::gpu));
    });
    insist(memory.device != nullptr || lies_in(pinned()) || (in_slot && reaches_slots_), "a copy uses pageable memory");
    return memory.device != nullptr ? flip(memory.pointer) : memory.pointer;
  };
  const bool fails = copies_before_fault-- == 0;
  copy_failed |= fails;
  return gate(
      world_.random.delay(world_.latency),
      [=, to = reach(to), from = reach(from)] { std::memcpy(to, from, fails ? 0 : bytes); }, fails);
}

}  // namespace towline::simulation
