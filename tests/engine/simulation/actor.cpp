// Plays a program on simulated ranks.

#include <algorithm>
#include <cstring>

#include <towline/promise.hpp>
#include <towline/when.hpp>
#include "program.hpp"
#include "progress/status/diagnosis.hpp"
#include "runtime/api/arguments.hpp"
#include "runtime/api/follows.hpp"

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

/// Plays one rank's program, as its threads would.
class Actor {
 public:
  Actor(Program& program, World& world, int rank)
      : program_(program), world_(world), node_(world.nodes[rank]), operations_(program.operations[rank]) {
    for (const auto& members : program.channels) {
      const auto place = static_cast<int>(std::ranges::find(*members, rank) - members->begin());
      channels_.emplace_back(channels_.size(), std::to_string(channels_.size()), members, place);
    }
    Random& random = world.random;
    const Faults& faults = program.faults;
    const int share = std::max(2, 60 / program.size);
    device_percent_ = random.among({0, 0, 30, 100});
    leaves_with_sends_pending_ = random.percent(50);
    if (faults.gpu && random.percent(share)) node_.copies_before_fault = random.below(30);
    world.after(faults.early_shutdown && random.percent(share) ? random.delay(50ms) : 20s, [this] { shut_down(); });
    while (faults.freeze && random.percent(share)) {
      world.after(random.delay(random.among<Time>({20ms, 2s})), [this] { freeze(world_.random.delay(16s)); });
    }
    if (faults.halt && random.percent(share))
      world.after(random.delay(random.among<Time>({30ms, 3s})), [this] {
        freeze(world_.random.among<Time>({3s, 12s, 100s}));
      });
    for (Channel& channel : channels_) {
      if (channel.rank == channel.size()) continue;
      if (faults.abort && random.percent(share / 2))
        world.after(random.delay(60ms), [&, this] { tell(Kind::abort, channel); });
      if (faults.close && random.percent(share))
        world.after(random.delay(100ms), [&, this] { tell(Kind::close, channel); });
    }
    if (random.percent(share / 4)) {
      world.after(random.delay(50ms), [this] { survey(); });
    }
    node_.after_turn = [this] { collect(); };
    world.after(random.delay(5ms), [this] { submit_next(); });
  }

 private:
  [[nodiscard]] bool queue_full() const {
    const std::size_t capacity = program_.config.queue_capacity;
    return node_.queued >= (capacity > 2 ? capacity - 1 : capacity);  // Room for a pair.
  }

  void freeze(Time span) {
    program_.delays += span;
    if (world_.random.percent(20)) return node_.stall_link(world_.random.below(program_.size), span);
    Time& until = world_.random.percent(50) ? node_.frozen_until : node_.cut_off_until;
    until = std::max(until, world_.now + span);
  }

  void shut_down() {
    closed_ = true;
    node_.inbox.close();
    if (!submitting_) node_.inbox.seal();
    node_.nudge({});
  }

  void survey() {
    if (closed_) return;
    node_.engine.survey([](std::span<const Reply> replies) {
      const Picture picture = picture_of({}, replies);
      for (std::size_t rank = 0; rank < replies.size(); ++rank)
        insist(picture.standings[rank] == replies[rank].standing, "a snapshot came spoilt");
      for (const Finding& finding : diagnose(picture, {})) insist(!finding.ranks.empty(), "a wait of no rank");
    });
    node_.nudge({});
  }

  void tell(Kind kind, Channel& channel) {
    if (closed_ || queue_full() || channel.closed) return;
    channel.closed = kind == Kind::close;
    if (channel.closed) program_.closed.emplace(node_.context.rank, static_cast<int>(channel.id));
    Request* request = Request::make(kind);
    const detail::Reference future(request);
    request->channel = &channel;
    node_.queued += node_.inbox.push(*request) ? 1 : 0;
    node_.nudge({});
  }

  /// After shutdown has begun it goes on with its receives alone.
  void submit_next() {
    while (closed_ && next_ < operations_.size() && !is_receive(operations_[next_].kind)) ++next_;
    submitting_ = next_ < operations_.size();
    if (!submitting_ && closed_) return shut_down();
    if (!submitting_) return;
    Operation& operation = operations_[next_];
    if (const auto race = program_.race_at.find(operation.item);
        race != program_.race_at.end() && std::exchange(operation.aimed, false)) {
      // Within a few latencies of the moment at which the first caller gives up.
      const Time moment =
          race->second + world_.random.delay(4 * world_.latency) - world_.random.delay(8 * world_.latency);
      if (program_.faults.timeout && world_.random.percent(30))
        operation.timeout = world_.random.delay(8 * world_.latency);
      if (program_.faults.freeze && world_.random.percent(20))
        world_.after(std::max(moment - world_.now, Time()), [this] { freeze(900ms); });
      if (moment > world_.now) return world_.after(moment - world_.now, [this] { submit_next(); });
    }
    if (!queue_full()) submit(operations_[next_++]);
    // Now and then a rank is late enough for its peers to start asking.
    const bool late = !dawdled_ && world_.random.below(50 * program_.size) == 0;
    dawdled_ |= late;
    world_.after(late ? 1500ms : world_.random.delay(queue_full() ? 20ms : 1ms), [this] { submit_next(); });
  }

  /// Sets the moment of an aimed item's race.
  void aim(Operation& operation) {
    const Time delay = 5ms + world_.random.delay(40ms);
    program_.race_at[operation.item] = world_.now + delay;
    if (program_.faults.timeout && (!program_.faults.cancel || world_.random.percent(70))) {
      operation.timeout = delay;
      world_.after(delay, [this] { node_.nudge({}); });
    } else {
      world_.after(delay, [this, &operation] { cancel(operation); });
    }
  }

  /// As a program that polls would.
  void retry(Operation again) {
    again.timeout = world_.random.percent(50) ? never : world_.random.delay(20 * world_.latency);
    again.aimed = again.submitted = again.collected = again.cancelled = again.hurried = false;
    again.failure.reset();
    operations_.push_back(std::move(again));
    if (!std::exchange(submitting_, true)) world_.after(world_.random.delay(world_.latency), [this] { submit_next(); });
  }

  Request* make_request(Operation& operation) {
    const Integers in_counts(operation.in_counts);
    const Integers out_counts(operation.out_counts);
    Request* request = Request::make(operation.kind);
    operation.future = detail::Reference(request);
    request->channel = &channels_[operation.channel];
    request->inbox = &node_.inbox;
    request->borrowing.borrows = true;
    std::unique_ptr<detail::Storage> storage;
    if (operation.kind == Kind::recv_message) storage = std::make_unique<detail::MessageStorageOf<std::byte>>();
    if (operation.kind == Kind::recv_vector) storage = std::make_unique<detail::MessageStorageOf<std::uint32_t>>();
    take_arguments({operation.kind, detail::elements(operation.in), detail::elements(operation.out), operation.rank,
                    operation.op, &in_counts, &out_counts, false, operation.form, storage ? &storage : nullptr},
                   {.tag = operation.tag, .timeout = operation.timeout, .label = operation.label}, program_.config,
                   *request);
    return request;
  }

  /// Perhaps with a GPU, a promise or both. The data appears only as the last of them fires, and whatever was written
  /// before then is lost.
  void hold_back(Operation& operation, Request& request) {
    Random& random = world_.random;
    const bool by_gpu = random.percent(25);
    const bool by_promise = random.percent(by_gpu ? 30 : 12);
    const auto fill = [&operation, left = std::make_shared<int>(1 + by_gpu + by_promise)] {
      if (--*left > 0 || operation.collected) return;
      for (std::size_t i = 0; i < operation.in.size(); ++i) operation.in[i] = operation.input(operation.member, i);
      for (std::size_t i = 0; i < operation.out.size(); ++i) operation.out[i] = operation.input(operation.member, i);
      const bool gets_result = operation.kind == Kind::all_reduce || operation.member == operation.rank;
      if (operation.form == detail::Form::out_of_place && gets_result) std::ranges::fill(operation.out, poison);
    };
    const auto fails = [&] { return program_.faults.gpu && random.below(10 * program_.size) == 0; };
    fill();
    if (by_gpu) request.gating.gates[0] = node_.gate(random.delay(20ms), fill, fails());
    if (!by_promise) return;
    const auto promise = std::make_shared<Promise<void>>();
    follow(detail::state_of(promise->future()), request);
    world_.after(random.delay(20ms), [this, promise, fill, fails = fails()] {
      fill();
      if (fails) {
        promise->set_exception(std::make_exception_ptr(Error(Errc::aborted, "a simulated fault")));
      } else {
        promise->set_value();
      }
      node_.nudge(world_.random.delay(world_.latency));
    });
  }

  /// Has a request wait for an earlier operation: by `follows`, through a `when_all`, or by claiming to use its buffer
  /// too. Waiting for a message can close a cycle, which a timeout must break. So either the message has one, or the
  /// request has, and the message is on one of the channels whose messages never wait.
  void tie(Operation& operation, Request& request) {
    Random& random = world_.random;
    const bool to_message = program_.faults.timeout && operation.timeout != never && random.percent(50);
    const auto never_waits = [](const Operation& message) { return message.channel % 2 == 1; };
    if (is_collective(operation.kind) ? !to_message : never_waits(operation)) return;
    Operation* last = to_message ? last_message_ : last_collective_[operation.channel];
    if (last == nullptr || last->collected || last->future->ready()) return;
    if (to_message && last->timeout == never && !never_waits(*last)) return;
    auto& earlier = static_cast<Request&>(*last->future);
    const bool shares =
        last->channel == operation.channel && is_collective(last->kind) != is_collective(operation.kind);
    const bool has_free_side = operation.kind == Kind::send ||
                               (row_of(operation.kind).in == Layout::none && operation.form == detail::Form::usual);
    if (!request.gating.follows && random.percent(50)) {
      if (random.percent(50)) {
        follow(earlier, request);
      } else {
        follow_with_promise(*last, request);
      }
    } else if (shares && has_free_side && last->out_count > 0 && !footprint_of(earlier).writes.empty()) {
      Region& free_side = operation.kind == Kind::send ? request.out : request.in;
      free_side = earlier.out;
      if (!footprint_of(request).conflicts(footprint_of(earlier))) return;
    } else {
      return;
    }
    last->hurried = true;
    operation.earlier.push_back(std::make_shared<detail::Watch>(earlier));
  }

  void follow_with_promise(const Operation& earlier, Request& request) {
    const auto promise = std::make_shared<Promise<void>>();
    const Future<void> both = when_all(when_all(Future<void>(earlier.future)), promise->future());
    follow(detail::state_of(both), request);
    world_.after(world_.random.delay(100ms), [this, promise] {
      promise->set_value();
      node_.nudge(world_.random.delay(world_.latency));
    });
  }

  void submit(Operation& operation) {
    Random& random = world_.random;
    if (operation.aimed) aim(operation);
    if (operation.timeout < 1s) world_.after(operation.timeout + 2 * world_.latency, [this] { node_.nudge({}); });
    operation.in.assign(operation.in_count, poison);
    operation.out.assign(operation.out_count, poison);
    Request* request = make_request(operation);
    for (Memory* buffer : {&request->in.memory, &request->out.memory}) {
      if (buffer->pointer != nullptr && random.percent(device_percent_)) *buffer = node_.on_device(buffer->pointer);
    }
    hold_back(operation, *request);
    if (operation.twice) {
      const auto earlier = std::make_shared<detail::Watch>(std::move(operation.future));
      if (operation.kind == Kind::all_reduce && operation.out_count > 0) operation.earlier.push_back(earlier);
      Request& first = *std::exchange(request, make_request(operation));
      request->in = first.in;
      request->out = first.out;
      if (random.percent(50)) follow(first, *request);
      first.needs_progress_thread = first.needs_gpu();
      node_.queued += node_.inbox.push(first) ? 1 : 0;
    } else if (random.percent(20)) {
      tie(operation, *request);
    }
    (is_collective(operation.kind) ? last_collective_[operation.channel] : last_message_) = &operation;
    request->needs_progress_thread = request->needs_gpu();
    operation.submitted = node_.inbox.push(*request);
    ++node_.queued;
    if (random.percent(30)) {
      world_.after({}, [this, turns = 1 + random.below(20)] { node_.run_as_caller(turns); });
    } else {
      node_.nudge(random.delay(world_.latency));
    }
    if (program_.faults.cancel && random.percent(20))
      world_.after(random.delay(2ms), [this, &operation] { cancel(operation); });
    if (program_.faults.unwind && random.percent(is_collective(operation.kind) ? 3 : 20))
      world_.after(random.delay(30ms), [this, &operation] { unwind(operation); });
  }

  void unwind(Operation& operation) {
    if (operation.collected) return;
    operation.hurried = true;
    static_cast<Request&>(*operation.future).expedite(Urgency::unwound);
    node_.nudge({});
  }

  void cancel(Operation& operation) {
    if (queue_full() || operation.collected || !operation.future->cancel()) return;
    operation.cancelled = true;
    ++node_.queued;
    node_.nudge({});
  }

  /// Poisons the buffers the moment that their future is ready, so that any later use shows.
  void collect() {
    const std::uint64_t events = node_.context.counters.succeeded + node_.context.counters.failed;
    if (std::exchange(events_seen_, events) == events && !operations_.empty()) return;
    bool waiting = false;
    for (std::size_t index = first_uncollected_; index < next_; ++index) {
      Operation& operation = operations_[index];
      if (index == first_uncollected_ && (operation.collected || !operation.submitted)) ++first_uncollected_;
      if (!operation.submitted || operation.collected) continue;
      if (!operation.future->ready()) {
        waiting |= is_receive(operation.kind) || !leaves_with_sends_pending_;
        continue;
      }
      const auto& request = static_cast<const Request&>(*operation.future.operator->());
      for (const auto& earlier : operation.earlier) {
        if ((*earlier)->ready()) continue;
        insist(false, "a future is ready before an operation that it waited for:\n" + title(request) + "\n" +
                          title(static_cast<Request&>(**earlier)));
      }
      operation.status = request.as_message() != nullptr ? request.as_message()->status : Status();
      try {
        if (request.error) request.throw_error();
        operation.result = operation.out;
        if (operation.kind == Kind::recv_vector)
          operation.result = static_cast<MessageOf<std::uint32_t>*>(request.value)->data;
        if (operation.kind == Kind::recv_message && operation.status.bytes > 0) {
          const std::vector<std::byte>& bytes = static_cast<Message*>(request.value)->data;
          operation.result.resize(bytes.size() / 4);
          std::memcpy(operation.result.data(), bytes.data(), bytes.size());
        }
      } catch (const Error& error) {
        operation.failure = {error.code(), error.what()};
      }
      operation.collected = true;
      std::ranges::fill(operation.in, poison);
      std::ranges::fill(operation.out, poison);
      operation.future = {};
      operation.earlier.clear();
      const bool timed_out = operation.failed_with(Errc::timeout) && !operation.error_was_passed_on();
      const bool gave_up = operation.cancelled || (timed_out && operation.timeout != never);
      if (gave_up && is_point_to_point(operation.kind) && !closed_ && world_.random.percent(75)) retry(operation);
    }
    if (!waiting && next_ == operations_.size() && !closed_) shut_down();
  }

  Program& program_;
  World& world_;
  Node& node_;
  std::deque<Operation>& operations_;
  std::deque<Channel> channels_;
  std::map<int, Operation*> last_collective_;  ///< By channel.
  Operation* last_message_ = nullptr;
  std::size_t next_ = 0;
  std::size_t first_uncollected_ = 0;
  std::uint64_t events_seen_ = 0;
  bool submitting_ = true;
  int device_percent_ = 0;
  bool leaves_with_sends_pending_ = false;
  bool dawdled_ = false;
  bool closed_ = false;
};

}  // namespace

void Program::run(LogLevel log_level) {
  config.log_level = log_level;
  const int nodes = size > 129 ? 32 : random.among({1, 1, 2, 2, 3, 100});
  std::vector<int> hosts(size);
  for (int& host : hosts) host = random.below(nodes);
  // With a narrow tree, a few ranks behave as a large job does.
  const Tree tree{random.among({size > 8 ? 3 : 1, 2, 8, 8})};
  World world(random.below(1 << 30), config, hosts, random.among<Time>({10us, 1ms, 3ms}), tree, joined);
  if (faults.slow_link) world.link_bytes_per_second = random.among({1e3, 4e3, 5e4});
  std::deque<Actor> actors;
  for (int rank = 0; rank < size; ++rank) actors.emplace_back(*this, world, rank);
  plant_breakages(world, faults, random.among<Time>({10ms, 40ms, 200ms}));
  world.run_to_end();
  for (const Node& node : world.nodes) {
    untaken.push_back(node.untaken);
    lost.push_back(node.engine.status().lost);
    if (node.killed()) lost.back().insert(node.context.rank);
    copy_failed |= node.copy_failed;
  }
  delays += world.longest_transit;
}

}  // namespace towline::simulation
