// Jobs in which MPI fails, a rank freezes or the link is cut.

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <map>
#include <thread>

#include <towline/towline.hpp>

#include "endings/faults.hpp"
#include "endings/scenario.hpp"
#include "support/pattern.hpp"

namespace {

using namespace std::chrono_literals;
using namespace towline;

constexpr std::size_t large = 16 << 20;

pid_t pid_of(const Comm& world, int rank) {
  pid_t pid = getpid();
  world.broadcast(Buffer{&pid, 1}, rank, {.timeout = 20s}).get();
  return pid;
}

void wait_until_stopped(pid_t pid) {
  for (std::string stat; stat.find(") T ") == std::string::npos; std::this_thread::sleep_for(1ms)) {
    std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat);
  }
}

/// Stops the last rank once it has said all that the others need, and returns its process id.
pid_t stop_last_rank(const Comm& world) {
  const int last = world.size() - 1;
  const pid_t pid = pid_of(world, last);
  if (world.rank() == last) {
    for (int rank = 0; rank < last; ++rank) world.recv_message(rank).get();
    std::raise(SIGSTOP);
  } else {
    world.send(Bytes(), last);
    wait_until_stopped(pid);
  }
  return pid;
}

template <MpiCall call>
void failing_mpi_call() {
  const Runtime runtime;
  const Comm world = runtime.world();
  const auto bystander = world.channel("other").recv_message(any_source);
  require_usable(world);
  std::vector<float> data(large / sizeof(float));  // Not later: after the failure, the program has only a second.
  if (world.rank() == 0) fail_from_now(call);
  const auto reduced = world.all_reduce(data, Op::sum);
  if (world.rank() == 0) {
    require(failure(bystander) == Errc::mpi && failure(world.barrier()) == Errc::mpi);
    // While MPI may still use its buffer, it must stay pending.
    require(!reduced.ready() || failure(reduced) == Errc::mpi);
    say("saw its operations fail");
  }
  stay();
}

void stopped_peer_continues() {
  const Runtime runtime;
  const Comm world = runtime.world();
  const pid_t stopped = stop_last_rank(world);
  int ranks = 1;
  const auto patient = world.channel("patient").all_reduce(Buffer{&ranks, 1}, Op::sum);
  if (world.rank() != 2) require_usable(world.subgroup({0, 1}, "awake"));
  const Comm hasty = world.channel("hasty");
  if (world.rank() != 2) {
    // It can time out only with the word of the stopped rank, which might have finished it.
    const auto barrier = hasty.barrier({.timeout = 0.2s});
    require(!barrier.wait_for(1.2s));
    world.subgroup({0, 1}, "awake").barrier().get();
    if (world.rank() == 0) kill(stopped, SIGCONT);
    require(failure(barrier) == Errc::timeout);
  }
  world.channel("afterwards").barrier().get();
  require(failure(hasty.barrier()) == Errc::timeout && runtime.lost().empty());
  patient.get();
  require(ranks == 3);
  require_usable(world);
}

/// The others go on without it, and shut down. It is told when it wakes, and shuts down alone.
void stopped_peer_is_lost() {
  Runtime runtime;
  const Comm world = runtime.world();
  const pid_t stopped = stop_last_rank(world);
  const auto listener = world.recv_message(world.rank() == 2 ? any_source : 2, {.tag = 9});
  const Timeout timeout = world.rank() == 1 ? Timeout(0.2s) : Timeout();
  require(failure(world.barrier({.timeout = timeout})) == Errc::peer_lost);
  require(failure(listener) == Errc::peer_lost && runtime.lost() == std::vector{2});
  require(failure(world.channel("later").barrier()) == Errc::peer_lost);
  require(failure(world.send(Bytes(), world.rank() == 2 ? 0 : 2)) == Errc::peer_lost);
  if (world.rank() != 2) {
    require_usable(world.subgroup({0, 1}, "awake"));
    const auto sent = world.send(pattern(large, 4), 1 - world.rank());
    require(is_pattern(world.recv_message(1 - world.rank()).get().data, large, 4));
    sent.get();
  }
  runtime.shutdown();
  require(runtime.lost() == std::vector{2});
  if (world.rank() == 0) kill(stopped, SIGCONT);
}

/// Rank 2 stops before MPI has all of its first packet, and the later ones overtake that. Rank 0 must still hear
/// rank 1.
void stopped_in_mid_packet() {
  const Runtime runtime;
  const Comm world = runtime.world();
  const std::array pids{pid_of(world, 0), pid_of(world, 2)};
  world.barrier().get();
  constexpr int small_messages = 20;
  if (world.rank() == 0) {
    std::raise(SIGSTOP);
    world.subgroup({0, 1}, "awake").barrier({.timeout = 5s}).get();
    kill(pids[1], SIGCONT);
    for (int index = 0; index <= small_messages; ++index) world.recv_message(2).get();
  } else if (world.rank() == 1) {
    wait_until_stopped(pids[1]);
    kill(pids[0], SIGCONT);
    std::this_thread::sleep_for(200ms);
    world.subgroup({0, 1}, "awake").barrier({.timeout = 5s}).get();
  } else {
    wait_until_stopped(pids[0]);
    world.send(Bytes(100'000), 0).get();
    for (int index = 0; index < small_messages; ++index) {
      world.send(Bytes(4), 0).get();
      std::this_thread::sleep_for(2ms);
    }
    std::raise(SIGSTOP);
  }
}

/// After shutdown a receive is held back past its time, with its message here whole. That needs no peer.
void overdue_after_shutdown() {
  Runtime runtime;
  const Comm world = runtime.world();
  std::array<int, 1> data{7};
  for (int tag = 0; tag < 3 && world.rank() == 1; ++tag) world.send(data, 0, {.tag = tag}).get();
  world.barrier().get();
  runtime.shutdown();
  if (world.rank() == 1) return;
  Promise<void> go;
  const auto held_back = world.recv(data, 1, {.follows = go.future()});
  world.recv_message(1, {.tag = 1}).get();
  const auto link = world.recv_message(1, {.tag = 9, .timeout = 10ms, .follows = held_back});
  require(!link.wait_for(600ms));
  go.set_value();
  require(failure(link) == Errc::shutdown && !failure(held_back) && runtime.lost().empty());
  world.recv_message(1, {.tag = 2}).get();
}

void frozen_through_shutdown() {
  Runtime runtime(Config{.timeout = 500ms});
  stop_last_rank(runtime.world());
  if (runtime.world().rank() == 1) stay();
  runtime.shutdown();
  require(runtime.lost() == std::vector{1});
  say("shut down without it");
}

/// Rank 1 freezes in this call, or in the copy that takes its place, while it sends to rank 0 or receives from it.
Future<void> transfer_that_freezes(const Runtime& runtime, MpiCall call, Bytes& data, Timeout timeout = 500ms) {
  const Comm comm = runtime.world().channel("weights");
  const bool frozen = comm.rank() == 1;
  const bool sender = frozen == (call == MpiCall::isend);
  data = pattern(large, sender ? 1 : 2);
  comm.barrier().get();
  if (frozen && runtime.config().shared_memory) {
    freeze_in_copy(data);
  } else if (frozen) {
    freeze_in_transfer(call, runtime.config().chunk_bytes);
  }
  const Options options{.timeout = frozen ? Timeout() : timeout};
  return sender ? comm.send(data, 1 - comm.rank(), options) : comm.recv(data, 1 - comm.rank(), options);
}

template <MpiCall call>
void frozen_in_transfer() {
  Bytes data;
  const Runtime runtime;
  const auto transfer = transfer_that_freezes(runtime, call, data);
  if (runtime.world().rank() == 1) stay();
  // It gets this far only if MPI lets go of its buffer.
  require(failure(transfer) == Errc::peer_lost);
}

template <MpiCall call>
void thawed_in_transfer() {
  Bytes data;
  const Runtime runtime;
  const Comm world = runtime.world();
  const pid_t frozen = pid_of(world, 1);
  const auto transfer = transfer_that_freezes(runtime, call, data);
  if (world.rank() == 0) {
    wait_until_stopped(frozen);
    transfer.wait_for(1.2s);
    kill(frozen, SIGCONT);
  }
  // Only rank 0 can time out. Its peer then goes on waiting, and takes the second try.
  if (const auto error = failure(transfer)) {
    require(world.rank() == 0 && error == Errc::timeout);
    const Comm comm = world.channel("weights");
    if (call == MpiCall::isend) {
      comm.recv(data, 1).get();
    } else {
      comm.send(data, 1).get();
    }
  }
  require(is_pattern(data, large, 1));
  fill_pattern(data, 3);
  require_usable(world);
  require(is_pattern(data, large, 3));
}

/// With no timeout nothing fails, but a message that has begun to move is no quiet listener's: it must be reported.
template <MpiCall call>
void stalled_in_transfer() {
  static std::atomic<bool> reported = false;
  set_log_sink([](LogLevel /*level*/, std::string_view text) {
    say("logged " + std::string(text));
    if (text.find("rank 1 does not answer") != std::string_view::npos) reported = true;
  });
  Bytes data;
  const Runtime runtime;
  const pid_t frozen = pid_of(runtime.world(), 1);
  const auto transfer = transfer_that_freezes(runtime, call, data, Timeout());
  if (runtime.world().rank() == 0) {
    wait_until_stopped(frozen);
    for (int waits = 0; waits < 1000 && !reported; ++waits) std::this_thread::sleep_for(10ms);
    require(reported);
    kill(frozen, SIGCONT);
  }
  transfer.get();
  require(is_pattern(data, large, 1));
}

void cut_link() {
  const char* const link = std::getenv("DATA_LINK");
  require(link != nullptr);
  const Runtime runtime;
  const Comm world = runtime.world();
  require_usable(world);
  std::vector<float> data(large / sizeof(float));
  for (int round = 0;; ++round) {
    const auto done = world.channel("gradients").all_reduce(data, Op::sum, {.timeout = round < 2 ? 20s : 1s});
    if (round == 2 && world.rank() == 0) {
      require(std::system((std::string("ip link set down dev ") + link).c_str()) == 0);
      say("cut the link");
    }
    const auto error = failure(done);
    if (!error) continue;
    // It gets this far only if MPI lets go of its buffer. Otherwise the job is aborted.
    require(error == Errc::peer_lost);
    std::exit(1);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string_view, void (*)()> scenarios{
      {"failing_isend", failing_mpi_call<MpiCall::isend>},
      {"failing_irecv", failing_mpi_call<MpiCall::irecv>},
      {"failing_testsome", failing_mpi_call<MpiCall::testsome>},
      {"stopped_peer_continues", stopped_peer_continues},
      {"stopped_peer_is_lost", stopped_peer_is_lost},
      {"stopped_in_mid_packet", stopped_in_mid_packet},
      {"overdue_after_shutdown", overdue_after_shutdown},
      {"frozen_through_shutdown", frozen_through_shutdown},
      {"frozen_sender", frozen_in_transfer<MpiCall::isend>},
      {"frozen_receiver", frozen_in_transfer<MpiCall::irecv>},
      {"thawed_sender", thawed_in_transfer<MpiCall::isend>},
      {"thawed_receiver", thawed_in_transfer<MpiCall::irecv>},
      {"stalled_sender", stalled_in_transfer<MpiCall::isend>},
      {"stalled_receiver", stalled_in_transfer<MpiCall::irecv>},
      {"cut_link", cut_link},
  };
  return play(scenarios, argc, argv);
}
