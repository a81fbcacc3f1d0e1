// Sends and receives: sizes, matching order, threads, timeouts and credit.

#include <algorithm>
#include <array>
#include <climits>
#include <mutex>
#include <random>
#include <thread>

#include "api/job.hpp"

namespace {

/// A receive buffer with known bytes on both sides of it.
class Fenced {
 public:
  explicit Fenced(std::size_t size, std::size_t after = 64) : size_(size), all_(pattern(before + size + after, seed)) {}

  std::span<std::byte> inside() { return std::span(all_).subspan(before, size_); }

  /// Whether nothing but the first `written` bytes inside has changed.
  [[nodiscard]] bool untouched_past(std::size_t written) const {
    Bytes expected = pattern(all_.size(), seed);
    std::copy_n(all_.begin() + before, written, expected.begin() + before);
    return same_bytes(all_, expected);
  }

 private:
  static constexpr std::ptrdiff_t before = 61;
  static constexpr std::uint64_t seed = 0xfe9ce;
  std::size_t size_;
  Bytes all_;
};

}  // namespace

TEST_CASE("messages of every size arrive whole, whichever end is first") {
  const Job job;
  for (const std::size_t bytes : job.sizes()) {
    for (const bool send_first : {false, true}) {
      CAPTURE(bytes, send_first);
      const Bytes data = pattern(bytes, job.rank);
      Fenced exact(bytes);
      Fenced roomy(bytes + job.config.chunk_bytes);
      std::vector<Future<void>> sent;
      const auto send = [&] {
        for (const int tag : {0, 5, INT_MAX}) sent.push_back(job.world.send(data, job.right, {.tag = tag}));
      };
      if (send_first) {
        send();
        job.flush(job.world);
      }
      const auto into_exact = job.world.recv(exact.inside(), job.left);
      const auto into_roomy = job.world.recv(roomy.inside(), any_source, {.tag = INT_MAX});
      const auto allocated = job.world.recv_message(job.left, {.tag = 5});
      if (!send_first) {
        job.meet();
        send();
      }
      REQUIRE(into_exact.get().bytes == bytes);
      REQUIRE(into_roomy.get().bytes == bytes);
      REQUIRE(into_roomy.get().source == job.left);
      REQUIRE(into_roomy.get().tag == INT_MAX);
      REQUIRE(allocated.get().status.bytes == bytes);
      REQUIRE(is_pattern(exact.inside(), bytes, job.left));
      REQUIRE(is_pattern(roomy.inside().first(bytes), bytes, job.left));
      REQUIRE(is_pattern(allocated.get().data, bytes, job.left));
      REQUIRE(exact.untouched_past(bytes));
      REQUIRE(roomy.untouched_past(bytes));
      when_all(sent).get();
    }
  }
}

TEST_CASE("any contiguous range of plain elements is data") {
  struct Point {
    double x;
    char name;
  };
  const Job job;
  const std::array<Point, 2> points{{{1.5, 'a'}, {2.5, 'b'}}};
  const short numbers[] = {1, 2, 3};
  const std::array sent{job.world.send(points, job.right), job.world.send(numbers, job.right),
                        job.world.send(std::string("short"), job.right),
                        job.world.send(std::span(numbers).last(1), job.right),
                        job.world.send(Buffer<int>{}, job.right)};
  std::vector<Point> got_points(2);
  short got_numbers[3] = {};
  std::string got_text(5, ' ');
  REQUIRE(job.world.recv(got_points, job.left).get().bytes == sizeof points);
  job.world.recv(got_numbers, job.left).get();
  job.world.recv(got_text, job.left).get();
  job.world.recv(Buffer{got_numbers, std::uint8_t{1}}, job.left).get();
  REQUIRE(job.world.recv(Buffer<int>{nullptr, 0}, job.left).get().bytes == 0);
  when_all(sent).get();
  REQUIRE(got_points[1].name == 'b');
  REQUIRE(std::vector<short>(got_numbers, got_numbers + 3) == std::vector<short>{3, 2, 3});
  REQUIRE(got_text == "short");
}

TEST_CASE("a message that is too large for its receive is truncated and harms nothing") {
  const Job job;
  for (const std::size_t bytes :
       {std::size_t{16}, job.config.eager_bytes + 17, job.large, 64 * job.config.chunk_bytes}) {
    const Bytes data = pattern(bytes, job.rank);
    for (const std::size_t room : {std::size_t{0}, std::size_t{12}, bytes - 1}) {
      CAPTURE(bytes, room);
      Fenced target(room, bytes - room + 64);
      const auto sent = job.world.send(data, job.right);
      job.world.send(pattern(9, bytes), job.right);
      if (room == 12) job.flush(job.world);
      expect_failure(Errc::truncated, job.world.recv(target.inside(), job.left),
                     {std::to_string(bytes), std::to_string(room)});
      REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 9, bytes));
      sent.get();
      REQUIRE(target.untouched_past(room));
    }
  }
}

TEST_CASE("each receive takes the earliest message that fits it, with any mix of wildcards") {
  enum Start { receives_first, sends_first, together };
  constexpr int count = 60;
  const Job job;
  for (int seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto start = static_cast<Start>(seed % 3);
    const Comm comm = job.world.channel(std::to_string(seed));
    std::vector<int> tags(count);
    std::vector<std::size_t> sizes(count);
    for (int& tag : tags) tag = static_cast<int>(random() % 4);
    for (std::size_t& size : sizes) size = random() % 4 == 0 ? job.config.eager_bytes + 9 : 8;

    std::vector<Future<void>> sent(count);
    const auto send = [&] {
      for (int i = 0; i < count; ++i) sent[i] = comm.send(pattern(sizes[i], i), job.right, {.tag = tags[i]});
    };
    if (start != receives_first) send();
    if (start == sends_first) job.flush(comm);
    std::vector<int> wanted(count);
    std::vector<Future<Message>> heard(count);
    for (int i = 0; i < count; ++i) {
      wanted[i] = static_cast<int>(random() % 6) - 1;  // From any_tag to a tag that nothing has.
      heard[i] = comm.recv_message(random() % 2 == 0 ? any_source : job.left, {.tag = wanted[i]});
    }
    if (start == receives_first) {
      job.meet();
      send();
    }

    // With one sender, the right pairing does not depend on how the two ends interleave.
    std::vector<bool> taken(count);
    for (int i = 0; i < count; ++i) {
      int match = 0;
      while (match < count && (taken[match] || (wanted[i] != any_tag && wanted[i] != tags[match]))) ++match;
      CAPTURE(i, match);
      if (match == count) {
        REQUIRE(heard[i].cancel());
        continue;
      }
      taken[match] = true;
      REQUIRE(heard[i].wait_for(patience));
      REQUIRE(heard[i].get().status.tag == tags[match]);
      REQUIRE(is_pattern(heard[i].get().data, sizes[match], match));
    }
    for (int i = 0; i < count; ++i) {
      if (!taken[i]) REQUIRE(is_pattern(comm.recv_message(any_source, {.tag = any_tag}).get().data, sizes[i], i));
    }
    when_all(sent).get();
  }
}

TEST_CASE("a listener hears every rank in order while the main thread sends", "[sweep]") {
  constexpr int rounds = 100;
  const Job job;
  const auto size_of = [&](int round) { return round % 25 == 3 ? job.large : 8 + round; };
  std::vector<int> heard(job.size);
  on_threads(2, [&](int thread) {
    for (int i = 0; i < rounds * job.size; ++i) {
      if (thread == 0) {
        job.world.send(pattern(size_of(i / job.size), i / job.size * 8 + job.rank), i % job.size, {.tag = i}).get();
        continue;
      }
      const Message message = job.world.recv_message(any_source, {.tag = any_tag}).get();
      const int round = heard.at(message.status.source)++;
      ensure(is_pattern(message.data, size_of(round), round * 8 + message.status.source), "the next message came");
    }
  });
  REQUIRE(heard == std::vector<int>(job.size, rounds));
}

TEST_CASE("sends that take turns across threads match in the order of their turns") {
  constexpr int threads = 8;
  constexpr int each = 250;
  const Job job;
  std::mutex turn;
  std::vector<int> got(threads * each);
  std::vector<Future<void>> futures;
  int next = 0;
  on_threads(threads, [&](int /*thread*/) {
    for (int i = 0; i < each; ++i) {
      const std::scoped_lock lock(turn);
      futures.push_back(job.world.send(std::array{next}, job.right));
      futures.emplace_back(job.world.recv(one(got[next]), job.left));
      ++next;
    }
  });
  when_all(futures).get();
  for (int i = 0; i < next; ++i) REQUIRE(got[i] == i);
}

TEST_CASE("many threads that send and receive at once lose and repeat nothing") {
  constexpr int threads = 16;
  constexpr int each = 300;
  const Job job;
  std::vector<int> got(threads * each, -1);
  on_threads(threads, [&](int thread) {
    std::vector<Future<void>> futures;
    for (int i = thread * each; i < (thread + 1) * each; ++i) {
      futures.push_back(job.world.send(std::array{i}, job.right));
      futures.emplace_back(job.world.recv(one(got[i]), i % 2 == 0 ? any_source : job.left));
    }
    when_all(futures).get();
  });
  std::sort(got.begin(), got.end());
  for (int i = 0; i < threads * each; ++i) REQUIRE(got[i] == i);
}

TEST_CASE("messages and reductions on two threads finish, whatever the delays", "[long]") {
  constexpr int rounds = 10'000;
  const Job job;
  std::array<int, 2> right{};
  on_threads(2, [&](int thread) {
    std::mt19937 random(2 * job.rank + thread);
    for (int round = 0; round < rounds; ++round) {
      if (random() % 16 == 0) std::this_thread::sleep_for(random() % 200 * 1us);
      int value = round + job.rank;
      if (thread == 0) {
        int got = -1;
        when_all(job.world.send(one(value), job.right), job.world.recv(one(got), job.left)).get();
        right[0] += got == round + job.left ? 1 : 0;
      } else {
        job.world.all_reduce(one(value), Op::max).get();
        right[1] += value == round + job.size - 1 ? 1 : 0;
      }
    }
  });
  REQUIRE(right == std::array{rounds, rounds});
}

TEST_CASE("thousands of receives match in the reverse of their order") {
  constexpr int count = 5000;
  const Job job;
  std::vector<int> got(count, -1);
  std::vector<Future<void>> futures(2 * count);
  for (int tag = 0; tag < count; ++tag) futures[tag] = job.world.recv(one(got[tag]), job.left, {.tag = tag});
  for (int tag = count - 1; tag >= 0; --tag) {
    futures[count + tag] = job.world.send(std::array{tag}, job.right, {.tag = tag});
  }
  when_all(futures).get();
  for (int tag = 0; tag < count; ++tag) REQUIRE(got[tag] == tag);
}

TEST_CASE("a receive that is only polled turns ready") {
  const Job job;
  Bytes data(job.large);
  const auto received = job.world.recv(data, job.left);
  job.world.send(pattern(job.large, job.rank), job.right);
  REQUIRE(eventually([&] { return received.ready(); }));
  REQUIRE(is_pattern(data, job.large, job.left));
}

TEST_CASE("a timed wait that runs out harms nothing") {
  const Job job;
  const auto heard = job.world.recv_message(job.left);
  REQUIRE_FALSE(heard.wait_for(-1h));
  REQUIRE_FALSE(heard.wait_for(0s));
  const auto start = std::chrono::steady_clock::now();
  REQUIRE_FALSE(heard.wait_for(0.02s));
  REQUIRE(std::chrono::steady_clock::now() - start >= 20ms);
  job.meet();
  job.world.send(pattern(8, job.rank), job.right);
  REQUIRE(heard.wait_for(std::chrono::hours::max()));
  REQUIRE(is_pattern(heard.get().data, 8, job.left));
  job.require_usable(job.world);
}

TEST_CASE("a receive that timed out takes no later message") {
  const Job job;
  Fenced target(8);
  const auto named = job.world.recv(target.inside(), job.left, {.timeout = 0.02s, .label = "too early"});
  const auto wild = job.world.recv_message(any_source, {.tag = any_tag, .timeout = 20ms});
  expect_failure(Errc::timeout, named, {"world", "recv", "too early"});
  expect_failure(Errc::timeout, wild);
  job.meet();
  job.world.send(pattern(8, job.rank), job.right);
  REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 8, job.left));
  REQUIRE(target.untouched_past(0));
  job.require_usable(job.world);
}

TEST_CASE("a send that timed out gives its buffer back and is never delivered") {
  const Job job;
  Bytes data = pattern(job.large, 1);
  expect_failure(Errc::timeout, job.world.send(data, job.right, {.timeout = 20ms}), {"world", "send"});
  fill_pattern(data, 2);
  job.world.send(pattern(8, 3), job.right);
  job.flush(job.world);
  job.meet();
  REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, 8, 3));
}

TEST_CASE("timeouts that race with a transfer give the right value or an error, and free the buffers") {
  constexpr int rounds = 30;
  const Job job;
  std::vector<Bytes> targets(rounds, Bytes(job.large));
  std::vector<int> right(rounds);
  on_threads(2, [&](int thread) {
    std::mt19937 delays(2 * job.rank + thread);
    for (int round = 0; round < rounds; ++round) {
      const towline::Options options{.tag = round, .timeout = (1 + delays() % 2000) * 1us};
      Bytes data = pattern(job.large, round);
      const auto error = failure(thread == 0 ? job.world.send(data, job.right, options)
                                             : job.world.recv(targets[round], job.left, options));
      ensure(!error || error == Errc::timeout, "the only error is a timeout");
      if (thread == 1) right[round] = error || same_bytes(targets[round], data) ? 1 : 0;
      fill_pattern(thread == 0 ? data : targets[round], rounds);
    }
  });
  job.meet();
  REQUIRE(right == std::vector<int>(rounds, 1));
  for (const Bytes& target : targets) REQUIRE(is_pattern(target, job.large, rounds));
  job.require_usable(job.world);
}

TEST_CASE("a fast sender leaves no more than its credit with a slow receiver") {
  const Job job({.eager_bytes = 1024, .credit_bytes = 16 << 10});
  const std::size_t bytes = job.config.eager_bytes;
  const std::size_t count = 20 * job.config.credit_bytes / bytes;
  // The second burst shows that the credit comes back.
  for (int burst = 0; burst < 2; ++burst) {
    std::vector<Future<void>> sent(count);
    for (std::size_t i = 0; i < count; ++i) sent[i] = job.world.send(pattern(bytes, i), job.right);
    job.flush(job.world);
    if (job.size > 1) REQUIRE(job.runtime.counters().bytes_held > 0);
    for (std::size_t i = 0; i < count; ++i) {
      REQUIRE(job.runtime.counters().bytes_held <= job.config.credit_bytes);
      REQUIRE(is_pattern(job.world.recv_message(job.left).get().data, bytes, i));
    }
    when_all(sent).get();
    job.meet();
    REQUIRE(eventually([&] { return job.runtime.counters().bytes_held == 0; }));
    job.meet();
  }
}

TEST_CASE("more than 2 GiB is sent, broadcast and reduced", "[.large]") {
  constexpr std::size_t edge = std::size_t{1} << 31;
  const std::array<std::size_t, 6> places{0, edge / 2, edge - 1, edge, edge + 1, edge + 4};
  const Job job;
  std::vector<std::uint8_t> data(edge + 5);
  const auto mark = [&](int base) {
    for (std::size_t i = 0; i < places.size(); ++i) data[places[i]] = static_cast<std::uint8_t>(base + i);
  };
  const auto require_marks = [&](std::size_t base, std::size_t step) {
    for (std::size_t i = 0; i < places.size(); ++i) REQUIRE(data[places[i]] == base + step * i);
  };

  mark(job.rank == 0 ? 10 : 0);
  if (job.rank == 0) job.world.send(data, 1).get();
  if (job.rank == 1) REQUIRE(job.world.recv(data, 0).get().bytes == edge + 5);
  require_marks(10, 1);
  mark(20 + 10 * job.rank);
  job.world.broadcast(data, 1).get();
  require_marks(30, 1);
  job.world.all_reduce(data, Op::sum).get();
  require_marks(60, 2);
  job.world.reduce(data, Op::sum, 0).get();
  require_marks(job.rank == 0 ? 120 : 60, job.rank == 0 ? 4 : 2);
}
