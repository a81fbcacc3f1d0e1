// Runs the manual's samples as its pages have them. One that is not called here is an unused function, and so an error.

#include <cstdio>
#include <random>
#include <thread>

#include "context.hpp"
#include "support/world.hpp"

#pragma GCC diagnostic error "-Wunused-function"

namespace {

#include "samples.inc"

using namespace std::chrono_literals;
using Floats = std::vector<float>;

int handled = 0;
float last_result = 0;
towline::Comm* address_channel = nullptr;

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "FAILED: %s\n", what);
  std::exit(1);
}

float mean_rank(const towline::Comm& comm) { return static_cast<float>(comm.size() - 1) / 2; }

void follow_guide(const towline::Comm& world) {
  const auto rank = static_cast<float>(world.rank());
  require(mean_loss(world, rank).get() == mean_rank(world), "the coroutine gives the mean");
  Floats weights{rank};
  save_when_averaged(world, weights).get();
  require(last_result == mean_rank(world), "the mean is saved");

  send_and_forget(world, "text", std::make_shared<Floats>(100'000, rank));
  Floats whole(world.size(), 1);
  Floats share(1);
  const towline::Future<void> forwarded = sum_and_forward(world, whole, share);
  for (int sender = 0; world.rank() == 0 && sender < world.size(); ++sender) {
    require(world.recv_message(sender, {.tag = 1}).get().data.size() == 4, "the text comes");
    require(world.recv_vector<float>(sender, {.tag = 2}).get().data.back() == static_cast<float>(sender),
            "the weights come");
    const Floats archived = world.channel("archive").recv_vector<float>(sender).get().data;
    require(archived == Floats(world.size(), static_cast<float>(world.size())), "the sum is forwarded");
  }
  forwarded.get();
}

void follow_reference(const towline::Comm& world) {
  const std::vector<int> result = share_row_lengths(world, world.rank() + 1);
  if (world.rank() == 0) require(result == std::vector{0, 1, 3, 2, 2}, "rank 0 has its row's figures");
  if (world.rank() == 1) require(result == std::vector{1, 3, 3, 0, 2}, "rank 1 has its row's figures");
  int flag = world.rank();
  all_true(MPI_COMM_WORLD, flag);
  require(flag == 0, "MPI's own collective has run");
}

void follow_recipes(towline::Comm world) {
  std::vector<Floats> buckets(3, Floats(50'000));
  average_buckets(world, buckets);
  require(buckets[2].back() == mean_rank(world), "the buckets are averaged");
  std::vector<Floats> batches{{10}, {20}};
  run_stage(world, batches);
  require(batches[1][0] == static_cast<float>(21 + world.rank()), "each stage has added one");

  std::array<double, 4> cells{-1, 10.0 * world.rank(), 10.0 * world.rank() + 1, -1};
  exchange_halos(world, cells).get();
  require(cells[0] == 10 * ((world.rank() + world.size() - 1) % world.size()) + 1, "the left halo comes");
  require(cells[3] == 10 * ((world.rank() + 1) % world.size()), "the right halo comes");

  Floats weights(1000, static_cast<float>(world.rank() + 5));
  address_channel = &world;
  share_weights(weights);
  require(weights.back() == 5, "the first rank's weights are shared");
  train_with_survivors(world, 3, weights);
  require(last_result == mean_rank(world), "the mean is applied");
}

/// Each step, the ranks come about when the first one's timeout fires.
void retry(const towline::Comm& world) {
  constexpr auto patience = 2ms;
  std::mt19937 random(world.rank());
  int generation = 0;
  for (int step = 0; step < 300; ++step) {
    const Floats mine(step % 2 == 0 ? 1 : 20'000, static_cast<float>(step));
    Floats sum(mine.size());
    if (step % world.size() == world.rank()) std::this_thread::sleep_for(patience - 300us + random() % 600 * 1us);
    sum_step(world, generation, mine, sum, patience);
    require(sum.back() == static_cast<float>(step * world.size()), "the ranks sum the same step");
  }
  require(world.all_reduce_value(generation, towline::Op::max).get() == generation,
          "the ranks count the same failures");
  require(generation > 0, "some timeouts fire");
}

void listen_until_shutdown(towline::Runtime& runtime) {
  constexpr int messages = 2000;
  const towline::Comm control = runtime.world().channel("control");
  std::thread listener(listen, control);
  for (int i = 0; i < messages; ++i)
    control.send(std::array{i}, (control.rank() + 1) % control.size(), {.tag = i}).get();
  runtime.world().barrier().get();
  runtime.shutdown();
  listener.join();
  require(handled == messages, "the listener gets every message");
}

}  // namespace

void handle(const towline::Message& message) {
  require(message.status.tag == handled++, "the messages come in order");
  if (handled % 500 == 0) std::this_thread::sleep_for(20ms);
}
void save(const Floats& weights) { last_result = weights[0]; }
void compute_gradient(const towline::Comm& team, Floats& gradient) { std::ranges::fill(gradient, team.rank()); }
void apply_gradient(const Floats& gradient) { last_result = gradient[0]; }
void run_layers(Floats& batch) { ++batch[0]; }
std::vector<std::string> exchange_addresses(const std::string& own) { return exchange_lines(*address_channel, own); }

int main() {
  towline::Runtime runtime({.log_level = towline::LogLevel::off});
  follow_guide(runtime.world());
  follow_reference(runtime.world());
  follow_recipes(runtime.world());
  retry(runtime.world());
  listen_until_shutdown(runtime);
}
