// A program keeps only the last future of a chain. However that link fails, the buffers of the operations before it are
// free once it is ready.

#include <deque>
#include <thread>

#include "api/job.hpp"
#include "api/stall.hpp"
#include "api/summand.hpp"

namespace {

/// What makes the last link wait for the all-reduce before it.
enum class Tie { shared_buffer, follows, nested_when_all, when_all_with_promise, other_runtime };
enum class Link { send, recv, all_reduce };

struct Chain {
  Tie tie;
  Link link;
  Summand summand;
  Comm sum_channel{};
  Comm link_channel{};
  Future<void> before{};  ///< What the link is to follow, until the link is submitted.
  Future<void> last{};    ///< The link on rank 0, and the all-reduce on the other ranks.
  bool reused = false;
};

/// A chain of every kind on rank 0. Each is an all-reduce for which the other ranks are late, then a link that none of
/// them answers. All are pending together, so that a case waits only once for a future that is ready too soon.
class LateChains {
 public:
  explicit LateChains(std::initializer_list<Link> links = {Link::send, Link::recv, Link::all_reduce}) {
    for (const Tie tie :
         {Tie::shared_buffer, Tie::follows, Tie::nested_when_all, Tie::when_all_with_promise, Tie::other_runtime}) {
      for (const Link link : links) {
        add(tie, link, job.large);
        // A small send could succeed with no receive.
        if (link != Link::send) add(tie, link, 8);
      }
    }
  }

  /// Only rank 0 has links.
  void submit_links(towline::Timeout timeout = {}) {
    if (job.rank != 0) return;
    for (Chain& chain : chains) submit_link(chain, timeout);
  }

  static void submit_link(Chain& chain, towline::Timeout timeout = {}) {
    const Future<void> before = std::move(chain.before);
    towline::Options options{.timeout = timeout};
    if (before.valid()) options.follows = before;
    auto& data = chain.summand.data;
    switch (chain.link) {
      case Link::send: chain.last = chain.link_channel.send(data, 1, options); break;
      case Link::recv: chain.last = chain.link_channel.recv(data, 1, options); break;
      case Link::all_reduce: chain.last = chain.link_channel.all_reduce(data, Op::sum, options); break;
    }
  }

  void close_link_channels() const {
    for (const Chain& chain : chains) chain.link_channel.close();
  }

  /// A late rank submits its all-reduces, which start only in `require_safe_end`.
  void submit_late_sums() {
    for (Chain& chain : chains) {
      if (chain.last.valid()) continue;
      chain.last = chain.sum_channel.all_reduce(chain.summand.data, Op::sum, {.follows = arrival_.future()});
    }
  }

  /// Lets the late ranks come. Rank 0 reuses each buffer as soon as its link is ready, which must be with `code`.
  void require_safe_end(Errc code) {
    control.meet();
    if (job.rank == 0) {
      std::this_thread::sleep_for(50ms);
      reuse_free_buffers();
      control.meet();
      ensure(eventually([this] { return reuse_free_buffers(); }), "every link becomes ready");
    } else {
      control.meet();
      arrival_.set_value();
      submit_late_sums();
      for (const Chain& chain : chains) ensure(chain.last.wait_for(patience), "every all-reduce ends");
    }
    control.meet();
    for (const Chain& chain : chains) require_outcome(chain, code);
  }

  const Log log;
  const Job control;  ///< Keeps the ranks in step, and is the other runtime.
  std::deque<Chain> chains;
  Job job;  ///< Has the links.

 private:
  void add(Tie tie, Link link, std::size_t bytes) {
    const std::string name = std::to_string(chains.size());
    Chain& chain = chains.emplace_back(Chain{tie, link, Summand(bytes)});
    chain.link_channel = job.world.channel(name);
    const Comm& sum_world = tie == Tie::other_runtime ? control.world : job.world;
    chain.sum_channel = tie == Tie::shared_buffer ? chain.link_channel : sum_world.channel("sum " + name);
    if (job.rank == 0) chain.before = to_follow(tie, chain.sum_channel.all_reduce(chain.summand.data, Op::sum));
  }

  [[nodiscard]] Future<void> to_follow(Tie tie, const Future<void>& sum) {
    const Future<void> done = towline::when_all(std::vector<Future<void>>());
    switch (tie) {
      case Tie::shared_buffer: return {};
      case Tie::nested_when_all: return when_all(done, when_all(sum, done));
      case Tie::when_all_with_promise: return when_all(never_.future(), sum);
      case Tie::follows:
      case Tie::other_runtime: break;
    }
    return sum;
  }

  /// Returns whether all are free.
  bool reuse_free_buffers() {
    bool all_free = true;
    for (Chain& chain : chains) {
      if (!chain.last.ready()) {
        all_free = false;
      } else if (!chain.reused) {
        chain.summand.reuse();
        chain.reused = true;
      }
    }
    return all_free;
  }

  void require_outcome(const Chain& chain, Errc code) const {
    CAPTURE(job.rank, chain.tie, chain.link, chain.summand.data.size());
    if (job.rank == 0) {
      REQUIRE(chain.summand.holds(Summand::reused));
      expect_failure(code, chain.last);
    } else if (failure(chain.last)) {
      // Only a link on the all-reduce's own channel can fail it.
      REQUIRE(chain.tie == Tie::shared_buffer);
    } else {
      REQUIRE(chain.summand.holds(job.size));
    }
  }

  towline::Promise<void> arrival_;
  towline::Promise<void> never_;
};

/// Returns once shutdown has begun, with the thread that waits for its end.
std::jthread begin_shutdown(Job& job) {
  const auto listening = job.world.recv_message(any_source);
  std::jthread leaver([&job] { job.runtime.shutdown(); });
  expect_failure(Errc::shutdown, listening);
  return leaver;
}

}  // namespace

TEST_CASE("a link that times out is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late;
  late.submit_links(1ms);
  late.require_safe_end(Errc::timeout);
}

TEST_CASE("a link whose peer closes the channel is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late;
  late.submit_links();
  late.control.meet();
  if (late.job.rank == 1) {
    late.submit_late_sums();
    late.close_link_channels();
  }
  late.require_safe_end(Errc::closed);
}

TEST_CASE("a link whose peer aborts the channel is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late;
  late.submit_links();
  late.control.meet();
  if (late.job.rank == 1) {
    for (const Chain& chain : late.chains) chain.link_channel.abort("enough");
  }
  late.require_safe_end(Errc::aborted);
}

TEST_CASE("a link whose peer shuts down is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late;
  late.submit_links();
  late.control.meet();
  std::jthread leaver;
  if (late.job.rank == 1) {
    late.submit_late_sums();
    leaver = std::jthread([&] { late.job.runtime.shutdown(); });
  } else {
    expect_failure(Errc::peer_left, late.job.world.recv_message(1));
  }
  late.require_safe_end(Errc::peer_left);
}

TEST_CASE("a link that is cancelled in the queue is ready only after the all-reduce before it",
          "[two][runtimes][mpi]") {
  LateChains late({Link::send, Link::recv});
  if (late.job.rank == 0) {
    for (Chain& chain : late.chains) {
      const Stall stall(late.job.world);
      LateChains::submit_link(chain);
      REQUIRE(chain.last.cancel());
    }
  }
  late.require_safe_end(Errc::cancelled);
}

TEST_CASE("a link that is cancelled once it is posted is ready only after the all-reduce before it",
          "[two][runtimes]") {
  LateChains late({Link::recv});
  late.submit_links();
  late.job.meet();
  if (late.job.rank == 0) {
    for (const Chain& chain : late.chains) REQUIRE(chain.last.cancel());
  }
  late.require_safe_end(Errc::cancelled);
}

TEST_CASE("a posted receive that close ends is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late({Link::recv});
  late.submit_links();
  if (late.job.rank == 0) late.close_link_channels();
  late.require_safe_end(Errc::closed);
}

TEST_CASE("a link that is submitted after close is ready only after the all-reduce before it", "[two][runtimes]") {
  const bool at_once = GENERATE(true, false);
  CAPTURE(at_once);
  LateChains late;
  if (late.job.rank == 0) late.close_link_channels();
  if (!at_once) late.job.meet();
  late.submit_links();
  late.require_safe_end(Errc::closed);
}

TEST_CASE("a posted receive that shutdown ends is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late({Link::recv});
  late.submit_links();
  std::jthread leaver;
  if (late.job.rank == 0) leaver = begin_shutdown(late.job);
  late.require_safe_end(Errc::shutdown);
}

TEST_CASE("a link that is submitted during shutdown is ready only after the all-reduce before it", "[two][runtimes]") {
  LateChains late;
  std::jthread leaver;
  if (late.job.rank == 0) leaver = begin_shutdown(late.job);
  late.submit_links();
  late.require_safe_end(Errc::shutdown);
}

TEST_CASE("a link that fails tells its peers while the all-reduce before it still waits", "[two]") {
  const Log log;
  const Job job;
  const Comm next = job.world.channel("next");
  Summand summand(job.large);
  if (job.rank == 0) {
    const auto last = next.barrier({.timeout = 1ms, .follows = job.world.all_reduce(summand.data, Op::sum)});
    expect_failure(Errc::timeout, last);
  } else {
    expect_failure(Errc::timeout, next.barrier());
    REQUIRE(!failure(job.world.all_reduce(summand.data, Op::sum)));
  }
  REQUIRE(summand.holds(job.size));
}
