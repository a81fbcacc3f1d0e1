#include "joined/ranks.hpp"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <sstream>
#include <thread>

Places::Places(int size, const std::string& interface) {
  for (int rank = 0; rank < size; ++rank) add(interface);
}

void Places::add(const std::string& interface) {
  addresses.push_back(endpoints.emplace_back(Config{.interface = interface}).address());
}

Config settings(bool shared_memory) { return {.timeout = patience, .cuda = false, .shared_memory = shared_memory}; }

std::vector<std::optional<Error>> errors_of(int size, const std::function<void(int)>& work) {
  std::vector<std::optional<Error>> errors(size);
  std::vector<std::jthread> threads(size);
  for (int rank = 0; rank < size; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      try {
        work(rank);
      } catch (const Error& error) {
        errors[rank].emplace(error.code(), error.what());
      }
    });
  }
  threads.clear();
  return errors;
}

void on_threads(int size, const std::function<void(int)>& work) {
  for (const std::optional<Error>& error : errors_of(size, work)) {
    if (error) throw Error(*error);
  }
}

World::World(Places places, const Config& config) : ranks(places.endpoints.size()) {
  on_threads(static_cast<int>(ranks.size()), [&](int rank) {
    ranks[rank].emplace(towline::join(std::move(places.endpoints[rank]), places.addresses, config));
  });
}

void World::require_usable() const {
  REQUIRE_NOTHROW(on_threads(static_cast<int>(ranks.size()), [&](int rank) { check_sums((*this)[rank]); }));
}

Child::Child(const std::function<void()>& work) : id_(fork()) {
  ensure(id_ >= 0, "a process can be forked");
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "a child failed: %s\n", error.what());
    std::_Exit(1);
  }
  std::_Exit(0);
}

Child::~Child() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
}

void Child::signal(int number) const { ensure(kill(id_, number) == 0, "the child gets the signal"); }

void Child::stop() const {
  signal(SIGSTOP);
  ensure(waitpid(id_, nullptr, WUNTRACED) == id_, "the child stops");
}

bool Child::succeeded() {
  int status = -1;
  if (eventually([&] { return waitpid(id_, &status, WNOHANG) == id_; })) id_ = 0;
  return status == 0;
}

void check_sums(const Comm& comm) {
  for (const std::size_t count : {1, 300'001}) {
    std::vector<int> data(count, comm.rank() + 1);
    comm.all_reduce(data, Op::sum).get();
    ensure(data == std::vector<int>(count, comm.size() * (comm.size() + 1) / 2), "the sum is right");
  }
}

void ensure(bool condition, const char* what) {
  if (!condition) throw Error(Errc::invalid_argument, std::string("not true: ") + what);
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(500us);
  }
  return true;
}

void require_error(const std::optional<Error>& error, Errc code, std::initializer_list<std::string_view> parts) {
  const auto rethrow = [&] {
    if (error) throw Error(*error);
  };
  expect_error(code, rethrow, parts);
}

std::optional<Error> error_of(const Future<void>& future) {
  ensure(future.wait_for(patience), "the future becomes ready");
  try {
    future.get();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

int count_own(const std::string& folder) {
  return static_cast<int>(std::distance(std::filesystem::directory_iterator("/proc/self/" + folder), {}));
}

int reset_connections(const std::function<bool(int port)>& by_either_port) {
  int count = 0;
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    sockaddr_in far{};
    sockaddr_in near{};
    socklen_t length = sizeof far;
    if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&far), &length) != 0 || far.sin_family != AF_INET) continue;
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&near), &length) != 0) continue;
    if (!by_either_port(ntohs(far.sin_port)) && !by_either_port(ntohs(near.sin_port))) continue;
    const sockaddr nowhere{.sa_family = AF_UNSPEC, .sa_data = {}};
    if (connect(descriptor, &nowhere, sizeof nowhere) == 0) ++count;
  }
  return count;
}

void refuse_connections() {
  for (int descriptor = 0; descriptor < 1024; ++descriptor) {
    sockaddr_storage own{};
    socklen_t length = sizeof own;
    if (getsockname(descriptor, reinterpret_cast<sockaddr*>(&own), &length) != 0 || own.ss_family != AF_INET) continue;
    int listens = 0;
    length = sizeof listens;
    if (getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0)
      shutdown(descriptor, SHUT_RD);
  }
}

int port_of(const std::string& address) {
  std::istringstream fields(address);
  std::string field;
  for (int index = 0; index < 4; ++index) std::getline(fields, field, '/');
  return std::stoi(field);
}

int number_from(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoi(text) : otherwise;
}
