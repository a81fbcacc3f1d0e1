// Jobs that hang in each way, and ask towline-status about themselves. It is named in $STATUS_PROGRAM.

#include <sys/wait.h>

#include <array>
#include <csignal>
#include <fstream>
#include <thread>

#include "endings/scenario.hpp"
#include "progress/status/socket.hpp"
#include "support/world.hpp"

namespace {

using namespace towline;
using namespace std::chrono_literals;

struct Answer {
  /// Requires each part, in order.
  void has(std::initializer_list<std::string> parts, int line = __builtin_LINE()) const {
    std::size_t at = 0;
    for (const std::string& part : parts) require((at = text.find(part, at)) != std::string::npos, line);
  }

  int status = 0;
  std::string text;
};

Answer status_of(int pid, const std::string& flags = "") {
  Answer answer;
  std::FILE* pipe = popen(fmt::format("\"$STATUS_PROGRAM\" {} --after 0.2 {} 2>&1", pid, flags).c_str(), "r");
  require(pipe != nullptr);
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) answer.text += static_cast<char>(letter);
  const int code = pclose(pipe);
  require(WIFEXITED(code));
  answer.status = WEXITSTATUS(code);
  return answer;
}

/// Asks until the answer has `sign` in it, since the other ranks may be slow to get stuck.
Answer await(const std::string& sign, int pid = getpid(), const std::string& flags = "") {
  for (int tries = 0;; ++tries, std::this_thread::sleep_for(100ms)) {
    Answer answer = status_of(pid, flags);
    if (answer.text.find(sign) == std::string::npos && tries < 60) continue;
    say("was told:\n" + answer.text);
    answer.has({sign});
    return answer;
  }
}

struct Job {
  explicit Job(const Config& config = {}) : runtime(start_world(config)) {
    const std::array own{getpid()};
    world.all_gather(own, pids).get();
  }

  /// With no timeout, it waits as a listener, which the status leaves out.
  void meet() const {
    const Comm meeting = world.channel("meeting");
    if (rank != 0) {
      meeting.recv_message(0, {.timeout = no_timeout}).get();
      return;
    }
    for (int other = 1; other < world.size(); ++other) meeting.send(std::string(), other).get();
  }

  [[nodiscard]] std::string named(int other) const { return fmt::format("pid {})", pids[other]); }

  Runtime runtime;
  Comm world = runtime.world();
  int rank = world.rank();
  int last = world.size() - 1;
  std::vector<int> pids = std::vector<int>(world.size());
};

/// This process's own.
StatusAddress own_address() {
  std::ifstream sockets("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    const auto address = StatusAddress::parse(line.substr(line.find('@') + 1));
    if (address && address->pid == getpid()) return *address;
  }
  return {};
}

void cycle() {
  const Job job({.report_after = 400ms});
  const Comm grads = job.world.channel("grads");
  const Comm control = job.world.channel("control");
  std::array<int, 1> value{1};
  Future<Status> received;
  if (job.rank == job.last) received = control.recv(value, 0, {.tag = 7});
  job.world.barrier().get();
  if (received.valid()) received.get();
  const auto summed = grads.all_reduce(value, Op::sum);
  if (job.rank == 0) {
    const Answer answer = await("cycle");
    require(answer.status == 1);
    answer.has({", all answering\n", "grads\": all_reduce #1 has waited", job.named(job.last),
                "recv from rank 0, tag 7, on \"world/control\"", job.named(0), "never submitted a matching send"});
    status_of(getpid(), "--json").has({R"({"version":1,"stuck":true)", R"("number":1)", R"("cause":"cycle")"});
    std::this_thread::sleep_for(1s);  // For the stall report.
    control.send(std::array{1}, job.last, {.tag = 7});
  }
  summed.get();
}

/// Each rank has sent tag 7, and listens for tag 8.
void listeners() {
  const Job job;
  const Comm odd = job.world.channel("\"tab\t");
  odd.send(std::array{1}, (job.rank + 1) % job.world.size(), {.tag = 7});
  const auto heard = odd.recv_message(any_source, {.tag = 8});
  if (job.rank == 0) {
    const std::string held =
        "rank 0 holds a message from world rank " + std::to_string(job.last) + " with tag 7, of 4 bytes";
    const Answer answer = await("every rank waits in a receive from any rank, and nothing has moved for ");
    answer.has({"tab\\x09", held});
    require(answer.text.find("nothing is stuck") == std::string::npos);
    const std::string as_json =
        R"("held":[{"channel":"world/\"tab\t","source":)" + std::to_string(job.last) + R"(,"tag":7)";
    status_of(getpid(), "--json").has({R"("all_listen_seconds":)", R"("listeners":)", as_json});

    const auto named = odd.recv_message(job.last, {.tag = 9});
    await("never submitted a matching send").has({held});
    status_of(getpid(), "--json").has({R"("waits":)", as_json});
    require(named.cancel());
    for (int rank = 0; rank <= job.last; ++rank) odd.send(std::array{1}, rank, {.tag = 8});
  }
  heard.get();
  odd.recv_message(any_source, {.tag = 7}).get();
}

void two_lists() {
  const Job job;
  const Comm pair = job.world.subgroup({job.rank, 1 - job.rank}, "pair");
  const auto barrier = pair.barrier();
  if (job.rank == 0) await("closes a cycle").has({"\"world/pair\" of ", "world ranks 1, 0"});
  job.meet();
  pair.abort("enough");
  require(failure(barrier) == Errc::aborted);
  job.world.barrier().get();  // Each aborts a channel of its own, which the other's shutdown must not fail first.
}

void unset_promise() {
  const Job job;
  Promise<void> never;
  Future<void> end;
  if (job.rank == 1) {
    const auto first = job.world.channel("first").barrier({.follows = never.future()});
    end = job.world.send(std::string("x"), 0, {.follows = first});
  } else {
    job.world.channel("first").barrier();
    end = job.world.recv_message(1);
    await("still pending; it is in barrier #1");
    const Answer answer = await("recv_message from rank 1, tag 0, on rank 0");
    require(answer.status == 1);
    answer.has({"still pending; it is in barrier #1", job.named(1), "a promise that has not been set"});
  }
  job.meet();
  never.set_value();
  end.get();
}

void absent_rank() {
  const Job job;
  if (job.rank == 0) {
    const auto barrier = job.world.barrier();
    const auto sent = job.world.send(std::vector<char>(1 << 20), 1, {.tag = 3});
    await("never submitted a matching receive")
        .has({"barrier #2 has waited", "each of ranks 1-2", "never submitted it\n"});
    require(status_of(getpid(), "--after 1000").status == 0);
    job.meet();
    return when_all(barrier, sent).get();
  }
  job.meet();
  job.world.barrier().get();
  if (job.rank == 1) job.world.recv_message(0, {.tag = 3}).get();
}

void frozen_rank() {
  const Job job;
  job.world.barrier().get();
  if (job.rank == 1) {
    require(raise(SIGSTOP) == 0);
    return job.world.barrier().get();
  }
  const auto barrier = job.world.barrier();
  for (const int asked : {0, 1}) {
    if (job.rank != 0) break;
    if (asked == 0) await("does not answer");
    const Answer answer = await("has waited", job.pids[asked]);
    require(answer.status == 1);
    answer.has({job.named(1) + " does not answer", "barrier #3 has waited"});
  }
  if (job.rank == 0) require(kill(job.pids[1], SIGCONT) == 0);
  barrier.get();
}

void all_frozen() {
  const Job job;
  const int parent = getpid();
  const int child = fork();
  if (child == 0) {
    kill(parent, SIGSTOP);
    const Answer answer = status_of(parent);
    kill(parent, SIGCONT);
    answer.has({job.named(0) + " does not answer"});
    std::_Exit(answer.status);
  }
  int code = 0;
  require(waitpid(child, &code, 0) == child && WIFEXITED(code) && WEXITSTATUS(code) == 1);
}

void in_shutdown() {
  Job job;
  if (job.rank != 1) return;
  await("shutdown has waited", job.pids[0]).has({job.named(1) + " has not shut down"});
}

void straggler() {
  const Job job;
  for (int step = 0; step < 12; ++step) {
    if (job.rank == 1) std::this_thread::sleep_for(40ms);
    job.world.barrier().get();
  }
  if (job.rank == 0) {
    const Answer answer = await("was last into");
    require(answer.status == 0);
    answer.has({"nothing is stuck", "operations/s", job.named(1) + " was last into"});
  }
  job.meet();
}

void odd_names() {
  const Job job;
  job.world.channel("a\"b\\\n\x1b[2J\xff\xc2\x9b").abort("\x1b]0;title\a \"loss\"\nis NaN");
  const Answer text = await("has failed");
  text.has({R"("world/a"b\\x0a\x1b[2J\xff\xc2\x9b")", R"(\x1b]0;title\x07 "loss"\x0ais NaN)"});
  const Answer json = status_of(getpid(), "--json");
  json.has({R"("channel":"world/a\"b\\\n\u001b[2J\ufffd\u009b")"});
  require(text.status == 0 &&
          std::ranges::none_of(text.text + json.text, [](char c) { return c != '\n' && (c < ' ' || c > '~'); }));
}

void rude_clients() {
  const Job job;
  const StatusAddress address = own_address();
  std::vector<Descriptor> hanging;
  for (int round = 0; round < 300; ++round) {
    Descriptor client = open_status_socket();
    if (address.apply(connect, client.get()) == 0) send(client.get(), "\0rubbish", 8, MSG_NOSIGNAL);
    if (round % 4 == 0) hanging.push_back(std::move(client));
    job.world.barrier().get();
  }
  require(await("nothing is stuck").status == 0);
  job.world.barrier().get();
}

void other_user_asks() {
  if (geteuid() != 0) std::_Exit(77);
  const Job job;
  const StatusAddress address = own_address();
  const int child = fork();
  if (child == 0) {
    const Descriptor client(setuid(65534) == 0 ? socket(AF_UNIX, SOCK_STREAM, 0) : -1);
    char byte = 0;
    std::_Exit(address.apply(connect, client.get()) == 0 && read(client.get(), &byte, 1) == 0 ? 0 : 1);
  }
  int code = 0;
  require(waitpid(child, &code, 0) == child && code == 0);
}

void leaves_nothing() {
  {
    const Job job({.status = false});
    require(own_address().ranks == 0 && status_of(getpid()).status == 3);
  }
  std::array<int, 2> pipe_ends{};
  require(pipe(pipe_ends.data()) == 0);
  {
    const Job job;
    require(own_address().ranks == 1);
    char byte = 0;
    if (fork() == 0) {
      close(pipe_ends[1]);
      std::_Exit(static_cast<int>(read(pipe_ends[0], &byte, 1)));
    }
    await("nothing is stuck");
  }
  // The child is still there, and must not have kept the socket.
  require(own_address().ranks == 0);
}

}  // namespace

int main(int argc, char** argv) {
  return play({{"status_of_a_cycle", cycle},
               {"status_of_listeners", listeners},
               {"status_of_two_lists", two_lists},
               {"status_of_a_promise", unset_promise},
               {"status_of_absent_ranks", absent_rank},
               {"status_of_a_frozen_rank", frozen_rank},
               {"status_of_a_frozen_job", all_frozen},
               {"status_in_shutdown", in_shutdown},
               {"status_of_a_straggler", straggler},
               {"status_of_odd_names", odd_names},
               {"status_with_rude_clients", rude_clients},
               {"status_for_another_user", other_user_asks},
               {"status_leaves_nothing", leaves_nothing}},
              argc, argv);
}
