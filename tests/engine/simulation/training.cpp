#include "training.hpp"

#include <cmath>
#include <numeric>

#include "program.hpp"
#include "progress/membership/survivors.hpp"
#include "runtime/api/arguments.hpp"

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

/// What a rank applied in one step.
struct Step {
  bool operator==(const Step&) const = default;

  std::uint64_t channel = 0;
  std::uint32_t sum = 0;
};

/// One rank's loop. Its `survivors` is that of runtime/api/survivors.cpp, with events in place of a coroutine.
class Trainer {
 public:
  Trainer(World& world, int rank, int steps, std::size_t count, Time timeout)
      : world_(world), node_(world.nodes[rank]), rank_(rank), steps_(steps), gradient_(count), timeout_(timeout) {
    const auto members = std::make_shared<std::vector<int>>(world.nodes.size());
    std::iota(members->begin(), members->end(), 0);
    team_ = &channels_.emplace_back(0, "world", members, rank);
    node_.after_turn = [this] { collect(); };
    world.after(world.random.delay(world.latency), [this] { start_step(); });
  }

  [[nodiscard]] bool finished() const { return std::ssize(applied) == steps_ && !node_.killed(); }
  [[nodiscard]] bool is_committing() const { return stage_ == Stage::committing; }
  [[nodiscard]] const Channel& team() const { return *team_; }

  /// Gives this rank up, as PyTorch's abort does beside a silent peer.
  void withdraw() {
    Request* request = Request::make(Kind::withdraw);
    const detail::Reference future(request);
    request->channel = &channels_.front();
    if (node_.inbox.push(*request)) {
      ++node_.queued;
    } else {
      request->release();
    }
    node_.nudge({});
  }

  std::vector<Step> applied;
  std::string error;  ///< Why it gave up.

 private:
  enum class Stage : std::uint8_t { summing, committing, regrouping };

  [[nodiscard]] std::uint32_t gradient_of(int rank) const { return mix(applied.size(), rank); }

  void submit(Stage stage, Channel& channel) {
    stage_ = stage;
    const Kind kind = stage == Stage::summing ? Kind::all_reduce : Kind::barrier;
    std::span<std::uint32_t> data = std::span(gradient_).first(stage == Stage::summing ? gradient_.size() : 0);
    Request* request = Request::make(kind);
    future_ = detail::Reference(request);
    request->channel = &channel;
    request->inbox = &node_.inbox;
    take_arguments({.kind = kind, .out = detail::elements(data)}, {.timeout = timeout_}, node_.context.config,
                   *request);
    node_.queued += node_.inbox.push(*request) ? 1 : 0;
    node_.nudge(world_.random.delay(world_.latency));
  }

  void start_step() {
    if (std::ssize(applied) == steps_) return shut_down();
    std::ranges::fill(gradient_, gradient_of(rank_));
    submit(Stage::summing, *team_);
  }

  void regroup() {
    std::vector<int> ranks;
    try {
      ranks = survivors_of(*team_, node_.engine.status().peers);
    } catch (const Error& refusal) {
      error = refusal.what();
      return shut_down();
    }
    if (attempt_ != nullptr && ranks == *attempt_->members) return world_.after(1ms, [this] { regroup(); });
    const auto place = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
    const auto members = std::make_shared<const std::vector<int>>(ranks);
    attempt_ = &channels_.emplace_back(mix_all(team_->id, ranks), "survivors", members, place);
    submit(Stage::regrouping, *attempt_);
  }

  void collect() {
    if (!future_ || !future_->ready()) return;
    const detail::Reference ended = std::exchange(future_, {});
    std::optional<Error> failure;
    try {
      if (ended->error) ended->throw_error();
    } catch (const Error& caught) {
      failure = caught;
    }
    world_.after(world_.random.delay(4 * world_.latency), [this, failure] {
      if (!failure) return go_on();
      // A rank that gives up leaves, and a timeout is only for finding a paused one.
      const Errc code = failure->code();
      insist(code == Errc::peer_lost || code == Errc::peer_left || code == Errc::timeout, failure->what());
      if (code != Errc::timeout) return regroup();
      error = failure->what();
      shut_down();
    });
  }

  void go_on() {
    if (stage_ == Stage::summing) return submit(Stage::committing, *team_);
    if (stage_ == Stage::regrouping) {
      team_ = std::exchange(attempt_, nullptr);
      return start_step();
    }
    std::uint32_t sum = 0;
    for (const int member : *team_->members) sum += gradient_of(member);
    insist(std::ranges::count(gradient_, sum) == std::ssize(gradient_), "a wrong sum was applied");
    applied.push_back({team_->id, sum});
    start_step();
  }

  void shut_down() { node_.shut_down(); }

  World& world_;
  Node& node_;
  int rank_;
  int steps_;
  std::vector<std::uint32_t> gradient_;
  Time timeout_;
  std::deque<Channel> channels_;
  Channel* team_;
  Channel* attempt_ = nullptr;
  Stage stage_ = Stage::summing;
  detail::Reference future_;
};

}  // namespace

int train_through_faults(std::uint64_t seed, LogLevel log_level) {
  Random random(seed);
  const int size = random.percent(3) ? 7 + random.below(8) : 2 + random.below(5);
  const Config config{.eager_bytes = random.among<std::size_t>({0, 8192}),
                      .credit_bytes = random.among<std::size_t>({0, 1 << 20, 1 << 20}),
                      .chunk_bytes = 64,
                      .small_collective_bytes = random.among<std::size_t>({0, 1 << 15}),
                      .queue_capacity = 2,
                      .pinned_bytes = 0,
                      .log_level = log_level,
                      .shared_memory = random.percent(60),
                      .lost_after = random.among<Time>({1s, 10s})};
  Faults faults;
  faults.broken_link = random.percent(35);
  faults.halt = random.percent(10);
  faults.death = !(faults.broken_link || faults.halt) || random.percent(40);
  std::vector<int> hosts(size);
  const int host_count = random.among({1, 2, 3, 100}) + (faults.broken_link ? 1 : 0);
  for (int& host : hosts) host = random.below(host_count);
  World world(seed, config, hosts, 100us, Tree{random.among({2, 8})}, true);

  std::deque<Trainer> trainers;
  const std::size_t count = random.among({1, 1, 40});
  for (int rank = 0; rank < size; ++rank) trainers.emplace_back(world, rank, 3, count, faults.halt ? 2s : 200s);
  const Time horizon = random.among<Time>({500us, 1500us, 4ms});
  plant_breakages(world, faults, horizon);
  if (faults.halt) world.after(random.delay(horizon), [&] { world.nodes[random.below(size)].frozen_until = 60s; });
  const bool withdrawal = random.percent(10);
  if (withdrawal) world.after(random.delay(horizon), [&] { trainers[random.below(size)].withdraw(); });
  world.run_to_end();

  // A death on another host has no proof unless a survivor was connected to that rank, and it then counts as a silence.
  const auto deaths = std::ranges::count_if(world.nodes, [](const Node& node) { return node.killed(); });
  const bool has_quorum = deaths == 1 || 2 * deaths < size || host_count == 1;
  const Trainer* first = nullptr;
  int finished = 0;
  for (int rank = 0; rank < size; ++rank) {
    const Trainer& trainer = trainers[rank];
    if (log_level != LogLevel::off)
      fmt::print("rank {}: {} steps{} {}\n", rank, trainer.applied.size(), world.nodes[rank].killed() ? ", killed" : "",
                 trainer.error);
    const bool only_deaths = !faults.broken_link && !faults.halt && !withdrawal;
    const bool must_finish = !world.nodes[rank].killed() && only_deaths && has_quorum;
    insist(trainer.finished() || !must_finish, "a survivor gave up: " + trainer.error);
    insist(faults.halt || trainer.error.find("timed out") == std::string::npos, "a survivor hung: " + trainer.error);
    if (!trainer.finished()) continue;
    ++finished;
    if (first == nullptr) first = &trainer;
    // A rank that is lost in the last barrier may have finished that step before the others did it again without it.
    const auto has = [](const Trainer& one, const Trainer& other) {
      return std::ranges::count(*one.team().members, other.team().world_rank(other.team().rank)) > 0;
    };
    insist(has(trainer, *first) || has(*first, trainer), "two parts of the job went on");
    const std::ptrdiff_t compared = has(trainer, *first) && has(*first, trainer) ? 3 : 2;
    insist(std::equal(trainer.applied.begin(), trainer.applied.begin() + compared, first->applied.begin()),
           "survivors applied different steps");
  }
  return finished;
}

bool report_recovery(int size) {
  const Config config{.queue_capacity = 2, .pinned_bytes = 0, .log_level = LogLevel::off, .shared_memory = false};
  std::vector<int> hosts(size);
  for (int rank = 0; rank < size; ++rank) hosts[rank] = rank / 8;
  World world(1, config, hosts, 10us, {}, true);
  std::deque<Trainer> trainers;
  constexpr std::size_t steps = 4;
  for (int rank = 0; rank < size; ++rank) trainers.emplace_back(world, rank, steps, 64, 200s);
  const int victim = size / 3;
  const auto reach = [&](std::size_t step) {
    int rank = 0;
    world.run_until([&] {
      while (rank < size && (world.nodes[rank].killed() || trainers[rank].applied.size() >= step)) ++rank;
      return rank == size;
    });
  };
  std::vector<std::uint64_t> before(size);
  const auto print = [&](const char* what) {
    double envelopes = 0;
    double connections = 0;
    std::uint64_t most_envelopes = 0;
    std::size_t most_connections = 0;
    for (int rank = 0; rank < size; ++rank) {
      const std::uint64_t total = world.nodes[rank].context.counters.envelopes_sent;
      const std::uint64_t sent = total - std::exchange(before[rank], total);
      envelopes += static_cast<double>(sent) / size;
      connections += static_cast<double>(world.connections.count(rank)) / size;
      most_envelopes = std::max(most_envelopes, sent);
      most_connections = std::max(most_connections, world.connections.count(rank));
    }
    fmt::print("{:6}  {:<34} {:9.1f} {:8} {:16.1f} {:8}\n", size, what, envelopes, most_envelopes, connections,
               most_connections);
    return std::max(envelopes, connections) <= 20 * std::log2(size);
  };
  reach(1);
  bool bounded = print("a sum and a barrier");
  world.run_until([&] { return trainers[victim].is_committing(); });
  world.nodes[victim].kill();
  reach(2);
  bounded &= print("a death in a barrier, and the step");
  world.run_to_end();
  return bounded;
}

}  // namespace towline::simulation
