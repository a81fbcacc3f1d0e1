#include "program.hpp"

#include <algorithm>
#include <numeric>

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t longest_message = 300;

/// Sets the buffers' sizes for a collective of `count`. In the `_v` forms, ranks i and j exchange a count of their own.
void size_buffers(Operation& operation, int size, std::size_t count) {
  const Kind kind = operation.kind;
  const bool one_buffer = row_of(kind).in == Layout::none;
  const bool gathers = row_of(kind).in == Layout::whole;
  const bool scatters = !one_buffer && row_of(kind).out == Layout::whole;
  const auto block = [&](int from, int to) {
    return static_cast<std::int64_t>(
        has_counts(kind) ? mix(operation.item + (scatters ? 0 : from), gathers ? 0 : to) % (count + 1) : count);
  };
  operation.in_counts.clear();
  operation.out_counts.clear();
  for (int peer = 0; peer < size; ++peer) {
    if (!gathers || peer == 0) operation.in_counts.push_back(block(operation.member, peer));
    if (!scatters || peer == 0) operation.out_counts.push_back(block(peer, operation.member));
  }
  operation.in_count = one_buffer ? 0 : std::reduce(operation.in_counts.begin(), operation.in_counts.end());
  operation.out_count = one_buffer ? count : std::reduce(operation.out_counts.begin(), operation.out_counts.end());
  if (kind == Kind::barrier) operation.out_count = 0;
}

}  // namespace

Program::Program(std::uint64_t seed) : random(seed) {
  size = seed % 1000 == 199 ? random.among({100, 129, 256})
                            : (random.percent(4) ? 9 + random.below(24) : 2 + random.below(5));
  config.eager_bytes = random.among({0, 16, 256, 8192});
  config.credit_bytes = random.among({0, 600, 2000, 1 << 20});
  config.chunk_bytes = size > 8 ? 512 : random.among({8, 64, 64, 64, 128, 128, 512, 512});
  config.small_collective_bytes = size > 32 ? 1 << 15 : random.among({0, 100, 1 << 15});
  config.window_chunks = random.among({1, 2, 8});
  config.queue_capacity = random.among({1, 2, 64});
  config.tcp_chunk_bytes = size > 8 ? 512 : random.among({24, 512, 512, 512});
  config.pinned_bytes = 3 * config.chunk_bytes * random.among({1, 1, 4});
  config.shared_memory = random.percent(70);
  config.node_aware = random.percent(80);
  config.report_after = random.among<Time>({100ms, 30s});
  if (random.percent(65)) {
    const int chance = random.among({15, 15, 60});
    for (bool* fault :
         {&faults.mismatch, &faults.skip, &faults.cancel, &faults.stray_receives, &faults.timeout, &faults.gpu,
          &faults.early_shutdown, &faults.freeze, &faults.abort, &faults.close, &faults.unwind}) {
      *fault = random.percent(chance);
    }
    faults.timeout |= random.percent(30);
    faults.slow_link = size <= 8 && config.chunk_bytes >= 64 && random.percent(25);
    faults.halt = size <= 32 && random.percent(15);
  }
  joined = seed % 2 == 0;
  faults.death = joined && random.percent(25);
  faults.broken_link = joined && size <= 32 && random.percent(15);
  config.lost_after = random.among<Time>({1s, 10s, faults.halt ? 2s : never});
  if (faults.halt) config.timeout = 15s;

  for (int channel = 1 + random.below(4); channel > 0; --channel) {
    std::vector<int> members(size);
    std::iota(members.begin(), members.end(), 0);
    if (!channels.empty() && random.percent(50)) {
      for (int i = 1; i < size; ++i) std::swap(members[i], members[random.below(i + 1)]);
      members.resize(1 + random.below(size));
    }
    channels.push_back(std::make_shared<const std::vector<int>>(std::move(members)));
  }

  operations.resize(size);
  std::deque<bool> broken(channels.size());
  for (int item = size > 32 ? 6 : 1 + random.below(size > 8 ? 12 : 40); item > 0; --item) {
    const int channel = random.below(channels.size());
    if (random.percent(50)) {
      add_collective(item, channel, broken[channel]);
    } else {
      add_message(item, channel);
    }
  }
  for (std::deque<Operation>& list : operations) {
    // Each rank takes its channels in an order of its own.
    for (std::size_t swaps = 4 * list.size(); swaps > 0 && list.size() > 1; --swaps) {
      const int i = random.below(list.size() - 1);
      if (list[i].channel != list[i + 1].channel) std::swap(list[i], list[i + 1]);
    }
    for (Operation& operation : list) {
      // A failed collective takes its channel's messages with it, so few of them race.
      const int racing = is_collective(operation.kind) ? 8 : 2;
      operation.aimed = (faults.timeout || faults.cancel) && mix(seed, operation.item) % racing == 0;
      if (faults.timeout && random.below(3 * racing * (size > 8 ? size : 1)) == 0)
        operation.timeout = random.delay(300ms);
      const bool disturbed = broken[operation.channel] || faults.cancel || faults.stray_receives;
      operation.may_fail |= faults.unpredictable() || (!is_collective(operation.kind) && disturbed);
    }
  }
}

void plant_breakages(World& world, const Faults& faults, Time horizon) {
  Random& random = world.random;
  const auto some_node = [&] { return &world.nodes[random.below(world.nodes.size())]; };
  const auto some_moment = [&] { return horizon * random.below(1024) / 1024; };
  // The later deaths often come during the recovery from the first.
  const Time first_death = some_moment();
  for (int deaths = faults.death ? random.among({1, 1, 2, 3}) : 0, index = 0; index < deaths; ++index) {
    const Time moment =
        index == 0 || random.percent(75) ? first_death + index * random.delay(30 * world.latency) : some_moment();
    Node* victim =
        random.percent(30) ? &world.nodes[std::min<std::size_t>(index, world.nodes.size() - 1)] : some_node();
    world.after(moment, [victim] { victim->kill(); });
  }
  if (!faults.broken_link) return;
  if (random.percent(40)) {
    world.after(some_moment(), [&world, rank = some_node()->context.rank] { world.connections.cut_one(rank); });
    return;
  }
  const auto side_of_host = [salt = random.below(1 << 30)](int host) { return mix(salt, host) % 2 == 0; };
  const Time span = random.among<Time>({300ms, 1500ms, 11s, 100s});
  world.after(random.percent(30) ? first_death + random.delay(30 * world.latency) : some_moment(),
              [=, &world] { world.connections.partition(side_of_host, span); });
}

void Program::add_collective(int item, int channel, bool& broken) {
  const std::vector<int>& members = *channels[channel];
  const int ranks = static_cast<int>(members.size());
  Operation common;
  common.item = item;
  common.channel = channel;
  do {
    common.kind = kind_rows.at(random.below(kind_rows.size())).kind;
  } while (!is_collective(common.kind) || (size > 32 && common.kind == Kind::all_to_all_v));
  common.rank = has_root(common.kind) ? random.below(ranks) : 0;
  common.op = random.among({Op::sum, Op::max});
  common.timeout = 60s;
  common.twice = common.kind == Kind::all_reduce && config.queue_capacity > 2 && random.percent(70);
  if (faults.skip || random.percent(20)) common.label = std::to_string(item);  // Or a skip would pair look-alikes.
  const std::size_t count =
      random.among({0, 1, 3, size > 8 ? 5 : 40}) * (row_of(common.kind).in == Layout::none ? 1 + random.below(9) : 1);

  const int odd_one = ranks > 1 && (faults.mismatch || faults.skip) && random.percent(15) ? random.below(ranks) : -1;
  const bool skips = faults.skip && (!faults.mismatch || random.percent(50));
  broken |= odd_one >= 0;
  for (int member = 0; member < ranks; ++member) {
    Operation mine = common;
    mine.member = member;
    mine.may_fail = mine.must_fail = broken;
    size_buffers(mine, ranks, count);
    if (member == odd_one) {
      if (skips) continue;
      const int mistake = random.below(4);
      if (mistake == 0 && has_root(mine.kind)) {
        mine.rank = (mine.rank + 1) % ranks;
      } else if (mistake == 1 && mine.kind == Kind::all_to_all_v) {
        ++mine.in_counts[(member + 1) % ranks];
        ++mine.in_count;
      } else if (mistake == 1 && mine.kind != Kind::barrier && !has_counts(mine.kind)) {
        size_buffers(mine, ranks, count + 1 + random.below(50));
      } else if (mistake == 2) {
        mine.kind = mine.kind == Kind::broadcast ? Kind::all_reduce : Kind::broadcast;
        mine.rank = mine.kind == Kind::broadcast ? random.below(ranks) : 0;
        size_buffers(mine, ranks, count);
      } else {
        mine.label += "?";
      }
    }
    if (!mine.twice && (mine.kind == Kind::all_reduce || mine.kind == Kind::reduce) && random.percent(50)) {
      mine.form = detail::Form::out_of_place;
      mine.in_count = mine.out_count;
    }
    operations[members[member]].push_back(std::move(mine));
  }
}

void Program::add_message(int item, int channel) {
  const std::vector<int>& members = *channels[channel];
  Operation send;
  send.item = item;
  send.channel = channel;
  send.kind = Kind::send;
  // Most go between a few ranks, where their order matters.
  const std::size_t ends = random.percent(60) ? std::min<std::size_t>(members.size(), 2) : members.size();
  send.member = random.below(ends);
  send.rank = random.below(ends);
  send.tag = random.below(3) % 2 * random.below(3);
  send.in_count = item - 1 + 41 * random.among({0, 0, 1, 6});  // No two are alike, so its size names a message.

  Operation receive = send;
  receive.kind = random.among({Kind::recv, Kind::recv, Kind::recv_message, Kind::recv_vector});
  receive.member = send.rank;
  receive.in_count = 0;
  receive.out_count =
      receive.kind != Kind::recv ? 0 : (faults.stray_receives ? random.below(longest_message) : longest_message);
  const int wildcards = faults.stray_receives ? random.below(4) : static_cast<int>(mix(channel, send.rank) % 4);
  receive.rank = wildcards % 2 == 1 ? any_source : send.member;
  receive.tag = wildcards / 2 == 1 ? any_tag : send.tag;

  std::deque<Operation>& receivers = operations[members[receive.member]];
  operations[members[send.member]].push_back(std::move(send));
  receivers.insert(receivers.begin() + random.below(receivers.size() + 1), std::move(receive));
}

}  // namespace towline::simulation
