#include "scale.hpp"

#include <malloc.h>

#include <cstdio>
#include <numeric>

#include "runtime/api/arguments.hpp"
#include "world.hpp"

namespace towline::simulation {
namespace {

using namespace std::chrono_literals;

constexpr double fast_link_bytes_per_second = 25e9 / 8;

double heap_kib() {
  const auto heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1024;
}

/// Ranks that all make the same calls.
class Cluster {
 public:
  Cluster(int nodes, int per_node, LinkKind link)
      : size(nodes * per_node),
        config{
            .report_after = 10s, .pinned_bytes = 0, .log_level = LogLevel::off, .shared_memory = false, .link = link},
        world(1, config, hosts_of(nodes, per_node), 10us) {
    const auto members = std::make_shared<std::vector<int>>(size);
    std::iota(members->begin(), members->end(), 0);
    for (int rank = 0; rank < size; ++rank) channels_.emplace_back(0, "world", members, rank);
  }

  /// Of ones, which it averages or moves, and so must get back. The last rank joins after `late`. Returns the time
  /// until all have finished, or have timed out.
  template <class T = float>
  Time run(Kind kind, std::size_t in_count, std::size_t out_count, Time late = {}, Time timeout = never) {
    const Time start = world.now;
    std::vector<std::vector<T>> buffers(size, std::vector<T>(in_count + out_count, T(1.0F)));
    std::deque<detail::Reference> futures;
    for (int rank = 0; rank < size; ++rank) {
      std::span in = std::span(buffers[rank]).first(in_count);
      std::span out = std::span(buffers[rank]).last(out_count);
      Request* request = Request::make(kind);
      futures.emplace_back(request);
      request->channel = &channels_[rank];
      take_arguments({kind, detail::elements(in), detail::elements(out), 0, Op::avg}, {.timeout = timeout}, config,
                     *request);
      world.after(rank + 1 == size ? late : Time{}, [request, &node = world.nodes[rank]] {
        node.queued += node.inbox.push(*request) ? 1 : 0;
        node.nudge({});
      });
    }
    // Left alone, simulated ranks look at their clocks far less often than real ones.
    for (Time moment = 100ms; moment < late; moment += 100ms) {
      for (Node& node : world.nodes) world.after(moment, [&node] { node.nudge({}); });
    }
    world.run_until([&] {
      for (; !futures.empty() && futures.front()->ready(); futures.pop_front())
        insist((futures.front()->error != nullptr) == (timeout < late), name_of(kind));
      return futures.empty();
    });
    for (const std::vector<T>& buffer : buffers)
      insist(std::ranges::all_of(buffer, [](T value) { return static_cast<float>(value) == 1; }), "a wrong value");
    return world.now - start;
  }

  /// The time of an all-reduce, as a multiple of what the links alone need.
  double against_floor(std::size_t bytes, int nodes) {
    const double floor = 2.0 * static_cast<double>(bytes) * (nodes - 1) / nodes / world.link_bytes_per_second;
    return std::chrono::duration<double>(run(Kind::all_reduce, 0, bytes / sizeof(float))).count() / floor;
  }

  void shut_down() {
    for (Node& node : world.nodes) node.shut_down();
    world.run_to_end();
  }

  const int size;
  const Config config;
  World world;

 private:
  static std::vector<int> hosts_of(int nodes, int per_node) {
    std::vector<int> hosts(static_cast<std::size_t>(nodes) * per_node);
    for (std::size_t rank = 0; rank < hosts.size(); ++rank) hosts[rank] = static_cast<int>(rank) / per_node;
    return hosts;
  }

  std::deque<Channel> channels_;
};

/// Returns whether shutdown and the late barriers stayed within their bounds.
bool report_cluster(int nodes) {
  const double baseline = heap_kib();
  Cluster cluster(nodes, 8, LinkKind::rdma);
  Cluster* watched = &cluster;
  const int size = cluster.size;
  std::vector<Counters> before(size);
  // Returns the mean of the envelopes, and the most.
  const auto print = [&](const char* what) {
    double envelopes = 0, most = 0, packets = 0;
    for (const Node& node : watched->world.nodes) {
      const Counters& now = node.context.counters;
      const Counters then = std::exchange(before[node.context.rank], now);
      const auto sent = static_cast<double>(now.envelopes_sent - then.envelopes_sent);
      envelopes += sent / size;
      most = std::max(most, sent);
      packets += static_cast<double>(now.packets_sent + now.chunks_sent - then.packets_sent - then.chunks_sent) / size;
    }
    std::printf("%6d  %-28s %10.1f %8.0f %13.1f %9.0f\n", size, what, envelopes, most, packets,
                (heap_kib() - baseline) / size);
    return std::pair(envelopes, most);
  };
  print("start-up");
  cluster.run(Kind::barrier, 0, 0);
  print("barrier");
  cluster.run(Kind::barrier, 0, 0, 1200ms);
  bool bounded = print("barrier, one rank 1.2 s late").second <= 50;
  cluster.run(Kind::all_reduce, 0, 64);
  print("all_reduce, 256 B");
  cluster.run(Kind::all_to_all, size, size);
  print("all_to_all, 4 B per pair");
  cluster.run(Kind::all_reduce, 0, std::size_t{1024} * size);
  print("all_reduce, 4 KiB per rank");
  cluster.run<bfloat16>(Kind::all_reduce, 0, std::size_t{256} * size + 20'000);
  print("all_reduce of bfloat16");
  cluster.run<float16>(Kind::all_reduce, 0, 64);
  print("all_reduce of float16, 128 B");
  cluster.shut_down();
  bounded &= print("shutdown").second <= 100;

  // In a job of its own, since the rank that asks all the others has then met them.
  Cluster stalled(nodes, 8, LinkKind::rdma);
  watched = &stalled;
  before.assign(size, {});
  stalled.run(Kind::barrier, 0, 0, 16s);
  bounded &= print("barrier, with a report").first <= 50;
  stalled.run(Kind::barrier, 0, 0, 8s, 5s);
  bounded &= print("barrier, with a timeout").first <= 50;
  stalled.shut_down();
  return bounded || !Tree().is_large(size);
}

}  // namespace

bool report_scale(int most_nodes) {
  std::printf("%6s  %-28s %10s %8s %13s %9s\n", "ranks", "per rank", "envelopes", "at most", "MPI messages",
              "heap KiB");
  bool bounded = true;
  for (const int nodes : {2, 32, 128}) bounded &= nodes > most_nodes || report_cluster(nodes);
  return bounded;
}

void report_links() {
  std::puts("A simulated all-reduce of 8 MiB, on nodes of 8 ranks with 25 Gbit/s and 5 us each way");
  for (int nodes = 2; nodes <= 128; nodes *= 2) {
    Cluster cluster(nodes, 8, LinkKind::rdma);
    cluster.world.link_bytes_per_second = fast_link_bytes_per_second;
    cluster.world.link_delay = 5us;
    std::printf("%4d nodes: %.2f times the floor\n", nodes, cluster.against_floor(8 << 20, nodes));
    cluster.shut_down();
  }
}

bool fills_a_long_link() {
  Cluster cluster(2, 1, LinkKind::tcp);
  cluster.world.link_bytes_per_second = fast_link_bytes_per_second;
  cluster.world.link_delay = 1ms;
  constexpr std::size_t bytes = 256 << 20;
  const Time one_way = cluster.run(Kind::broadcast, 0, bytes / sizeof(float));
  const double ratio = std::chrono::duration<double>(one_way).count() * fast_link_bytes_per_second / bytes;
  std::printf(
      "256 MiB at a simulated 25 Gbit/s with a round trip of 2 ms: broadcast %.2f and all-reduce %.2f times the "
      "floor\n",
      ratio, cluster.against_floor(bytes, 2));
  cluster.shut_down();
  return ratio < 1.25;
}

}  // namespace towline::simulation
