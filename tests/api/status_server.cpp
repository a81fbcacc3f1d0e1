// The thread that answers towline-status.

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "api/job.hpp"

/// Takes the place of the C library's in this program. As on gVisor, it wakes nobody who polls a listening socket.
extern "C" int shutdown(int socket, int how) noexcept {
  int listens = 0;
  socklen_t length = sizeof listens;
  if (getsockopt(socket, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) != 0) return -1;
  return listens != 0 ? 0 : static_cast<int>(syscall(SYS_shutdown, socket, how));
}

TEST_CASE("the status server ends on a kernel where shutting a listening socket down wakes nobody") {
  const auto serving = [] {
    return std::ranges::count_if(std::filesystem::directory_iterator("/proc/self/task"), [](const auto& task) {
      std::string line;
      std::getline(std::ifstream(task.path() / "stat"), line);
      return contains(line, "(towline-status) S");
    });
  };
  {
    const Job job({.status = true});
    REQUIRE(eventually([&] { return serving() == 1; }));
  }
  REQUIRE(eventually([&] { return serving() == 0; }));
}
