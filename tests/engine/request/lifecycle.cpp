#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "engine/parts.hpp"

using namespace towline;

namespace {

template <class F>
bool trips_an_assertion(F action) {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGABRT, [](int) { _exit(42); });
    close(STDERR_FILENO);
    action();
    _exit(0);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 42;
}

}  // namespace

TEST_CASE("a future is ready only once its request is complete and published") {
  Parts parts;
  MessageRequest& receive = parts.admit_message(Kind::recv);
  CHECK(receive.state() == RequestState::posted);
  REQUIRE(parts.lifecycle.match(receive));
  CHECK(!receive.cancel());
  parts.lifecycle.open(receive.transfer);
  parts.lifecycle.start_moving(receive);
  parts.lifecycle.commit(receive);
  CHECK(parts.lifecycle.awake.empty());
  parts.lifecycle.close(receive.transfer);
  REQUIRE(&parts.lifecycle.awake.front() == &receive);
  parts.lifecycle.complete(receive);
  CHECK(!receive.ready());
  parts.lifecycle.publish();
  CHECK(receive.ready());
  CHECK(parts.context.counters.succeeded == 1);
}

TEST_CASE("once cancel has worked, the engine's moves are refused") {
  Parts parts;
  MessageRequest& receive = *parts.make(Kind::recv).as_message();
  SECTION("in the queue") {
    REQUIRE(receive.cancel());
    CHECK(!parts.lifecycle.admit(receive));
  }
  SECTION("when posted") {
    REQUIRE(parts.lifecycle.admit(receive));
    REQUIRE(receive.cancel());
  }
  CHECK(receive.ready());
  CHECK(!receive.cancel());
  CHECK(!parts.lifecycle.match(receive));
  CHECK(!parts.lifecycle.fail(receive, Failure{Errc::timeout, "late"}));
  CHECK(parts.lifecycle.faults.empty());
  REQUIRE(parts.inbox.pop() == &receive);
  parts.lifecycle.complete(receive);
  CHECK(parts.context.counters.failed == 1);
}

TEST_CASE("a gated send that its receive has turned down stays committed when its gate opens") {
  Parts parts;
  Request& send = parts.make(Kind::send);
  send.gating.behind = &parts.make(Kind::all_reduce);
  REQUIRE(parts.lifecycle.admit(send));
  parts.lifecycle.commit(send);
  send.gating.behind = nullptr;
  parts.lifecycle.ungate(send);
  CHECK(send.committed());
}

TEST_CASE("a request's first failure counts, and is queued once") {
  Parts parts;
  Request& send = parts.admit(Kind::send);
  parts.lifecycle.fail(send, Failure{Errc::timeout, "first"});
  parts.lifecycle.fail(send, Failure{Errc::cuda, "second"});
  CHECK(parts.lifecycle.faults.size() == 1);
  CHECK_THROWS_WITH(send.throw_error(), "first");
}

TEST_CASE("a move that is not in the table, or a ready future with a buffer in use, stops the program") {
  Parts parts;
  Request& receive = parts.admit(Kind::recv);
  CHECK(trips_an_assertion([&] { parts.lifecycle.start_moving(receive); }));
  CHECK(trips_an_assertion([&] { parts.lifecycle.complete(receive); }));

  MessageRequest& send = parts.admit_message(Kind::send);
  const auto finish = [&] {
    parts.lifecycle.complete(send);
    parts.lifecycle.publish();
  };
  CHECK(!trips_an_assertion(finish));
  parts.lifecycle.open(send.transfer);
  CHECK(trips_an_assertion(finish));
}
