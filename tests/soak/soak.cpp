// Mixed operations on many threads for a given time. Every value is checked, and resident memory must stay flat.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>

#include <towline/towline.hpp>

#include "support/pattern.hpp"
#include "support/world.hpp"

namespace {

using namespace std::chrono_literals;
using namespace towline;
using Clock = std::chrono::steady_clock;
using Word = std::uint32_t;
using Words = std::span<Word>;

constexpr int threads = 16;
constexpr std::size_t most_words = 150'000;  ///< In one message or slice: over two chunks.
constexpr Options bounded{.timeout = 60s};

std::atomic<std::uint64_t> closed_channels = 0;

void check(bool right, const char* what) {
  if (!right) throw std::runtime_error(std::string("wrong result from ") + what);
}

/// Whether the future fails. Any error but the `expected` one is thrown.
bool failure_of(const Future<void>& future, Errc expected) {
  try {
    future.get();
  } catch (const Error& error) {
    if (error.code() != expected) throw;
    return true;
  }
  return false;
}

/// One thread's work. The same thread on every rank draws the same steps from the same seed.
class Worker {
 public:
  Worker(const Comm& world, int thread)
      : world_(world),
        own_(world.channel("thread " + std::to_string(thread))),
        thread_(thread),
        rank_(world.rank()),
        size_(world.size()),
        random_(thread),
        in_(most_words * size_),
        out_(most_words * size_) {}

  void run_until(Clock::time_point end) {
    constexpr std::array steps{&Worker::exchange,   &Worker::burst,      &Worker::listen,     &Worker::withdraw,
                               &Worker::overflow,   &Worker::coroutine,  &Worker::reduce,     &Worker::broadcast,
                               &Worker::round_trip, &Worker::all_gather, &Worker::all_to_all, &Worker::reduce_scatter,
                               &Worker::poll,       &Worker::give_up};
    for (bool going = true; going;) {
      for (int i = 0; i < 8; ++i) {
        salt_ = random_();
        root_ = static_cast<int>(below(size_));
        right_ = (rank_ + root_ + 1) % size_;
        left_ = (rank_ + 2 * size_ - root_ - 1) % size_;
        count_ = below(below(24) == 0 ? most_words : below(4) == 0 ? 5000 : 40);
        (this->*steps.at(below(steps.size())))();
      }
      going = Clock::now() < end;
      own_.all_reduce(Buffer{&going, 1}, Op::min, bounded).get();
    }
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  /// Word i of what `owner` contributes is this plus i times a stride, so sums have a closed form too.
  [[nodiscard]] Word first(int owner, int slice = 0) const { return salt_ + 7919U * owner + 104'729U * slice; }
  static constexpr Word stride = 2'654'435'761U;

  static Words fill(Words words, Word value) {
    for (Word& word : words) word = std::exchange(value, value + stride);
    return words;
  }
  static bool holds(std::span<const Word> words, Word value, Word step = stride) {
    Word differences = 0;
    for (const Word word : words) differences |= word ^ std::exchange(value, value + step);
    return differences == 0;
  }
  [[nodiscard]] bool holds_sum(Words words, int slice = 0) const {
    Word sum = 0;
    for (int owner = 0; owner < size_; ++owner) sum += first(owner, slice);
    return holds(words, sum, stride * size_);
  }

  Words in(int slice = 0) { return Words(in_).subspan(slice * count_, count_); }
  Words out(int slice = 0) { return Words(out_).subspan(slice * count_, count_); }
  Words whole(std::vector<Word>& words) const { return Words(words).first(size_ * count_); }
  /// For messages on the world, which all threads share.
  [[nodiscard]] Options tagged() const { return {.tag = thread_, .timeout = bounded.timeout}; }

  void exchange() {
    const auto received = world_.recv(out(), left_, tagged());
    world_.send(fill(in(), first(rank_)), right_, tagged()).get();
    check(received.get().bytes == out().size_bytes() && holds(out(), first(left_)), "recv");
  }

  void burst() {
    constexpr int messages = 48;
    count_ %= 1000;
    std::vector<Future<void>> futures(2 * messages);
    for (int i = 0; i < messages; ++i) futures[i] = world_.send(fill(in(i), first(rank_, i)), right_, tagged());
    for (int i = 0; i < messages; ++i) futures[messages + i] = world_.recv(out(i), left_, tagged());
    when_all(std::move(futures)).get();
    for (int i = 0; i < messages; ++i) check(holds(out(i), first(left_, i)), "a burst of messages");
  }

  void listen() {
    const Comm inbox = own_.channel("inbox");
    std::vector<Future<int>> sources(size_);
    for (int to = 0; to < size_; ++to) {
      inbox.send(pattern(count_, first(rank_, to)), to, {.tag = rank_});
      sources[to] = inbox.recv_message(any_source, {.tag = any_tag, .timeout = 60s}).then([this](const Message& heard) {
        const int source = heard.status.source;
        check(heard.status.tag == source && is_pattern(heard.data, count_, first(source, rank_)), "recv_message");
        return source;
      });
    }
    std::vector<bool> seen(size_);
    for (const auto& source : sources) seen.at(source.get()) = true;
    check(seen == std::vector<bool>(size_, true), "any_source");
    inbox.barrier(bounded).get();  // Or a fast rank's next message could be taken for a slow rank's last.
  }

  void withdraw() {
    const auto sent = own_.send(fill(in(), first(rank_)), right_, bounded);
    auto received = own_.recv(out(), left_, bounded);
    std::this_thread::yield();
    if (received.cancel()) received = own_.recv(out(), left_, bounded);
    when_all(sent, received).get();
    check(holds(out(), first(left_)), "a receive that raced with cancel");
  }

  /// Both ends time out and try again, ever more patiently.
  void poll() {
    const auto soon = [this](int tries) {
      return Options{.timeout = (1 + (salt_ >> rank_) % 300) * (1 << std::min(tries, 20)) * 1us};
    };
    const auto timed_out = [](const Future<void>& future) { return failure_of(future, Errc::timeout); };
    Future<void> sent = own_.send(fill(in(), first(rank_)), right_, soon(0));
    Future<void> received = own_.recv(out(), left_, soon(0));
    for (int sends = 0, receives = 0; sent.valid() || received.valid();) {
      const bool sending = sent.valid() && (!received.valid() || when_any(sent, received).get() == 0);
      if (sending) {
        sent = timed_out(sent) ? own_.send(in(), right_, soon(++sends)) : Future<void>();
      } else {
        received = timed_out(received) ? own_.recv(out(), left_, soon(++receives)) : Future<void>();
      }
    }
    check(holds(out(), first(left_)), "a message whose ends timed out");
  }

  /// A collective on a channel of its own races with a timeout or an abort, and the channel is closed.
  void give_up() {
    const Comm once = own_.channel(std::to_string(++channels_));
    const bool aborts = below(2) == 0;
    const auto reduced =
        once.all_reduce(fill(in(), first(rank_)), Op::sum, aborts ? bounded : Options{.timeout = below(2000) * 1us});
    if (aborts && rank_ == root_) {
      reduced.wait_for(salt_ % 1000 * 1us);
      once.abort("soak");
    }
    int failures = failure_of(reduced, aborts ? Errc::aborted : Errc::timeout) ? 1 : 0;
    once.close();
    ++closed_channels;
    check(failures == 1 || holds_sum(in()), "a collective that raced with its end");
    own_.all_reduce(Buffer{&failures, 1}, Op::sum, bounded).get();
    check(failures % size_ == 0, "a collective that ended differently on its ranks");
  }

  void overflow() {
    const auto sent = own_.send(Words(in_).first(count_ + 1), right_, bounded);
    out_[count_] = salt_;
    try {
      own_.recv(out(), left_, bounded).get();
      check(false, "a receive that is too short");
    } catch (const Error& error) {
      if (error.code() != Errc::truncated) throw;
    }
    sent.get();
    check(out_[count_] == salt_, "a truncated receive");
  }

  Future<void> there_and_back() {
    const auto there = own_.send(fill(in(), first(rank_)), right_, bounded);
    co_await own_.recv(out(), left_, bounded);
    co_await there;
    const auto back = own_.send(out(), left_, bounded);
    std::fill(in().begin(), in().end(), 0);
    co_await own_.recv(in(), right_, bounded);
    co_await back;
  }

  void coroutine() {
    there_and_back().get();
    check(holds(in(), first(rank_)), "a coroutine");
  }

  void reduce() {
    when_all(own_.all_reduce(fill(in(), first(rank_)), Op::sum, bounded),
             own_.reduce(fill(out(), first(rank_)), Op::sum, root_, bounded))
        .get();
    check(holds_sum(in()), "all_reduce");
    check(rank_ == root_ ? holds_sum(out()) : holds(out(), first(rank_)), "reduce");
  }

  void broadcast() {
    std::vector<int> ranks(size_);
    std::iota(ranks.begin(), ranks.end(), 0);
    std::rotate(ranks.begin(), ranks.begin() + root_, ranks.end());
    own_.subgroup(ranks, "rotated").broadcast(fill(in(), first(rank_)), 0, bounded).get();
    check(holds(in(), first(root_)), "broadcast");
  }

  void round_trip() {
    own_.gather(fill(in(), first(rank_)), whole(out_), root_, bounded).get();
    fill(in(), 0);
    own_.scatter_v(whole(out_), std::vector(size_, count_), in(), root_, bounded).get();
    check(holds(in(), first(rank_)), "gather and scatter_v");
  }

  void all_gather() {
    own_.all_gather(fill(out(rank_), first(rank_)), whole(out_), bounded).get();
    for (int owner = 0; owner < size_; ++owner) check(holds(out(owner), first(owner)), "all_gather");
  }

  void all_to_all() {
    for (int to = 0; to < size_; ++to) fill(in(to), first(rank_, to));
    own_.all_to_all(whole(in_), whole(out_), bounded).get();
    for (int owner = 0; owner < size_; ++owner) check(holds(out(owner), first(owner, rank_)), "all_to_all");
  }

  void reduce_scatter() {
    for (int to = 0; to < size_; ++to) fill(in(to), first(rank_, to));
    own_.reduce_scatter(whole(in_), out(), Op::sum, bounded).get();
    check(holds_sum(out(), rank_), "reduce_scatter");
  }

  Comm world_, own_;
  int thread_, rank_, size_;
  std::mt19937 random_;
  std::uint64_t channels_ = 0;
  std::vector<Word> in_, out_;

  // Drawn for each step.
  Word salt_ = 0;
  int root_ = 0, left_ = 0, right_ = 0;
  std::size_t count_ = 0;
};

double resident_mib() {
  std::size_t total = 0;
  std::size_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  if (resident == 0) throw std::runtime_error("cannot read /proc/self/statm");
  return static_cast<double>(resident * sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// Samples memory until the end. Returns whether the last third stayed near the first, in which pools fill.
bool memory_stays_flat(const Runtime& runtime, Clock::time_point start, Clock::duration duration) {
  constexpr int samples = 30;
  const int rank = runtime.world().rank();
  std::array<double, 3> peaks{};
  for (int sample = 1; sample <= samples; ++sample) {
    std::this_thread::sleep_until(start + duration * sample / samples);
    const double resident = resident_mib();
    double& peak = peaks.at((sample - 1) * 3 / samples);
    peak = std::max(peak, resident);
    if (rank != 0 || duration < 30s) continue;
    std::printf("%3d%%  %10llu operations  %6.1f MiB resident\n", 100 * sample / samples,
                static_cast<unsigned long long>(runtime.counters().submitted), resident);
    std::fflush(stdout);
  }
  // In a short run the pools and the allocator's arenas are still filling.
  // Each closed channel may keep 64 bytes.
  const double allowed =
      (duration < 30s ? peaks[0] : peaks[0] / 10) + 64.0 * static_cast<double>(closed_channels) / (1 << 20);
  const bool flat = peaks[2] - peaks[0] <= allowed;
  std::printf("rank %d: peak resident memory by thirds %.1f, %.1f, %.1f MiB; growth allowed %.1f MiB: %s\n", rank,
              peaks[0], peaks[1], peaks[2], allowed,
              SANITIZED ? "not judged under a sanitizer" : (flat ? "flat" : "GROWING"));
  return flat || SANITIZED;
}

}  // namespace

int main(int argc, char** argv) {
  const std::chrono::seconds duration(argc == 2 ? std::atoi(argv[1]) : 0);
  if (duration <= 0s) {
    std::fprintf(stderr, "usage: towline-soak seconds\n");
    return 2;
  }
  Runtime runtime = start_world({.log_level = LogLevel::off});  // Channels fail here all the time.
  const Comm world = runtime.world();
  const auto start = Clock::now();
  std::vector<std::jthread> workers(threads);
  for (int thread = 0; thread < threads; ++thread) {
    workers[thread] = std::jthread([&, thread] {
      Worker worker(world, thread);
      try {
        worker.run_until(start + duration);
      } catch (const std::exception& error) {
        std::fprintf(stderr, "rank %d, thread %d: %s\n", world.rank(), thread, error.what());
        std::_Exit(1);
      }
    });
  }
  const bool flat = memory_stays_flat(runtime, start, duration);
  workers.clear();
  runtime.shutdown();

  const Counters counters = runtime.counters();
  const bool settled = counters.submitted == counters.succeeded + counters.failed && counters.bytes_held == 0;
  std::printf("rank %d: %llu operations, %.1f GiB sent, every value right, %s\n", world.rank(),
              static_cast<unsigned long long>(counters.submitted), static_cast<double>(counters.bytes_sent) / (1 << 30),
              settled ? "nothing left over" : "BUT THE COUNTERS DO NOT ADD UP");
  return flat && settled ? 0 : 1;
}
