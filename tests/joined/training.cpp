#include "joined/training.hpp"

#include <sys/mman.h>

#include <bit>
#include <csignal>
#include <numeric>

namespace {

/// Small whole numbers, so that every sum is exact.
float gradient_of(int rank, int step, std::size_t index) {
  return static_cast<float>((rank + 1) * (step % 7 + index % 5 + 1));
}

/// The tests run unoptimised, so a large gradient is written and checked at one place in each page.
constexpr std::size_t stride = 1021;

void note_error(Record& record, const Error& error) {
  std::snprintf(record.last_error.data(), record.last_error.size(), "%s", error.what());
  if (record.first_loss.load() != Clock::time_point()) return;
  record.first_error = record.last_error;
  record.first_loss = Clock::now();
}

/// Returns whether the training is to end, which the ranks learn from a second sum.
bool take_step(const Comm& team, int rank, std::span<float> gradient, const std::atomic<bool>& enough, Record& record) {
  for (std::size_t index = 0; index < gradient.size(); index += stride)
    gradient[index] = gradient_of(rank, record.steps, index);
  team.all_reduce(gradient, Op::sum).get();
  if (record.first_loss.load() > record.next_sum.load()) record.next_sum = Clock::now();
  std::array<int, 2> members_and_end{1 << rank, enough ? 1 : 0};
  team.all_reduce(members_and_end, Op::bit_or).get();
  team.barrier().get();

  std::uint64_t weights = record.weights;
  for (std::size_t index = 0; index < gradient.size(); index += stride) {
    float sum = 0;
    for (int member = 0; member < 8; ++member) {
      if ((members_and_end[0] >> member & 1) != 0) sum += gradient_of(member, record.steps, index);
    }
    ensure(gradient[index] == sum, "the sum is right");
    weights = 31 * weights + std::bit_cast<std::uint32_t>(sum);
  }
  record.weights = weights;
  record.team_size = team.size();
  ++record.steps;
  return members_and_end[1] != 0;
}

void train(const Runtime& runtime, std::size_t count, const std::atomic<bool>& enough, Record& record) try {
  std::vector<float> gradient(count);
  for (Comm team = runtime.world(); !record.finished;) {
    try {
      record.finished = take_step(team, runtime.world().rank(), gradient, enough, record);
    } catch (const Error& error) {
      if (error.code() != Errc::peer_lost) throw;
      note_error(record, error);
      team = team.survivors().get();
    }
  }
} catch (const Error& error) {
  if (error.code() != Errc::peer_lost) throw;
  note_error(record, error);
  record.gave_up = true;
}

}  // namespace

TrainingJob::TrainingJob(const Plan& plan)
    : shared_(new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared()),
      alive_(plan.size) {
  std::iota(alive_.begin(), alive_.end(), 0);
  const auto host_of = [&](int rank) { return rank < plan.size - plan.on_second_host ? 0 : 1; };
  Places places(plan.hosts == nullptr ? plan.size : 0);
  for (int rank = 0; rank < plan.size && plan.hosts != nullptr; ++rank)
    plan.hosts->on_host(host_of(rank), [&] { places.add(TwoHosts::interface); });

  Config config = plan.config;
  config.log_level = towline::LogLevel::off;
  for (int rank = 0; rank < plan.size; ++rank) {
    processes_.emplace_back([&] {
      if (plan.hosts != nullptr) plan.hosts->enter(host_of(rank));
      Endpoint endpoint = std::move(places.endpoints[rank]);
      places.endpoints.clear();
      const Runtime runtime = towline::join(std::move(endpoint), places.addresses, config);
      train(runtime, plan.count, shared_->enough, shared_->records.at(rank));
    });
  }
  places.endpoints.clear();
  require_team(alive_);
}

TrainingJob::~TrainingJob() {
  processes_.clear();
  munmap(shared_, sizeof(Shared));
}

Clock::time_point TrainingJob::kill(int rank) {
  std::erase(alive_, rank);
  const Clock::time_point now = Clock::now();
  process(rank).signal(SIGKILL);
  return now;
}

void TrainingJob::require_team(const std::vector<int>& ranks) const {
  for (const int rank : ranks) {
    const Record& record = (*this)[rank];
    const bool went_on = eventually([&] { return record.team_size == std::ssize(ranks) || record.gave_up; });
    INFO("rank " << rank << " is in a team of " << record.team_size << ", after: " << record.last_error.data());
    REQUIRE(went_on);
    REQUIRE_FALSE(record.gave_up);
  }
}

void TrainingJob::require_agreement(const std::vector<int>& ranks) {
  require_team(ranks);
  shared_->enough = true;
  const Record& first = (*this)[ranks.front()];
  for (const int rank : ranks) {
    REQUIRE(process(rank).succeeded());
    REQUIRE((*this)[rank].finished);
    REQUIRE((*this)[rank].steps == first.steps);
    REQUIRE((*this)[rank].weights == first.weights);
  }
}
