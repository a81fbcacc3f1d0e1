// Ranks that can share memory, and ranks that cannot. Each scenario must give the right values, and says its paths.

#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <thread>

#include "endings/scenario.hpp"

namespace {

using namespace std::chrono_literals;
using namespace towline;

/// Starts MPI, which has needs of its own, before a scenario takes anything away. Returns the rank.
int start_mpi() {
  const Runtime runtime({.shared_memory = false});
  return runtime.world().rank();
}

void skip_unless(bool allowed) {
  if (allowed) return;
  say("skipped: this user or machine cannot make namespaces, or change users");
  std::_Exit(77);
}

void sum(const Comm& comm) {
  for (const std::size_t count : {1, 300'001}) {
    std::vector<int> data(count, comm.rank() + 1);
    comm.all_reduce(data, Op::sum, {.timeout = 20s}).get();
    require(data == std::vector<int>(count, comm.size() * (comm.size() + 1) / 2));
  }
}

/// Rank 1 shares memory with no other rank, and they with one another.
void sum_without_rank_1(const Runtime& runtime) {
  const int rank = runtime.world().rank();
  const std::vector<PeerPath> paths = runtime.paths();
  for (int peer = 0; peer < std::ssize(paths); ++peer)
    require(peer == rank || paths[peer].shared_memory == (peer != 1 && rank != 1));
  sum(runtime.world());
}

void sum_in_shared_memory(const Runtime& runtime) {
  require(std::ranges::all_of(runtime.paths(), &PeerPath::shared_memory));
  sum(runtime.world());
}

/// The mappings of this process that are Towline's.
std::vector<std::string> mappings() {
  std::vector<std::string> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/memfd:towline-") != std::string::npos) found.push_back(line);
  }
  return found;
}

/// The files of this kind that it has open.
std::vector<std::string> open_files() {
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/" + std::to_string(getpid()) + "/fd")) {
    std::error_code gone;
    if (read_symlink(entry, gone).string().starts_with("/memfd:towline-")) found.push_back(entry.path());
  }
  return found;
}

int status_of_child(const std::function<int()>& child) {
  const pid_t id = fork();
  if (id == 0) std::_Exit(child());
  int status = 0;
  require(waitpid(id, &status, 0) == id && WIFEXITED(status));
  return WEXITSTATUS(status);
}

/// Rank 1 starts a runtime under the limit, which `value` gives.
void limited(int resource, const std::function<rlim_t()>& value) {
  const int rank = start_mpi();
  rlimit before{};
  require(getrlimit(resource, &before) == 0);
  const rlimit tight{rank == 1 ? value() : before.rlim_cur, before.rlim_max};
  require(setrlimit(resource, &tight) == 0);
  const Runtime runtime;
  require(setrlimit(resource, &before) == 0);
  sum_without_rank_1(runtime);
}

void few_open_files() {
  limited(RLIMIT_NOFILE, [] { return 3; });
}

void small_files() {
  limited(RLIMIT_FSIZE, [] { return 100'000; });
}

/// There is room for its own segment and no other. Its threads' stacks are those that the first runtime left.
void little_address_space() {
  limited(RLIMIT_AS, [] {
    rlim_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages * getpagesize() + (3 << 20);
  });
}

void off_on_one_rank() { sum_without_rank_1(Runtime({.shared_memory = start_mpi() != 1})); }

/// Covers a folder with a small, empty one, for this thread and those that it starts.
void cover(const char* folder, unsigned long flags) {
  skip_unless(unshare(CLONE_NEWNS) == 0 && mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) == 0 &&
              mount("tmpfs", folder, "tmpfs", flags, "size=4k") == 0);
}

void tiny_dev_shm() {
  start_mpi();
  cover("/dev/shm", 0);
  sum_in_shared_memory(Runtime());
}

void no_dev_shm() {
  start_mpi();
  cover("/dev/shm", MS_RDONLY);
  sum_in_shared_memory(Runtime());
}

void no_proc_on_one_rank() {
  if (start_mpi() == 1) cover("/proc", 0);
  const Runtime runtime;
  require(runtime.world().rank() != 1 || umount("/proc") == 0);
  sum_in_shared_memory(runtime);
}

/// Its launcher puts each rank in a container, with users and process ids of its own.
void containers() { sum_in_shared_memory(Runtime()); }

/// Abstract sockets belong to a network namespace.
void other_network() {
  if (start_mpi() == 1) skip_unless(unshare(CLONE_NEWNET) == 0);
  sum_without_rank_1(Runtime());
}

void two_runtimes() {
  {
    const Runtime first;
    const Runtime second;
    const std::jthread other([&] {
      for (int i = 0; i < 10; ++i) sum_in_shared_memory(second);
    });
    for (int i = 0; i < 10; ++i) sum_in_shared_memory(first);
  }
  require(mappings().size() == 1 && open_files().size() == 1);  // The doorbell stays.
}

void one_of_two_jobs() {
  const Runtime runtime;
  for (int i = 0; i < 50; ++i, std::this_thread::sleep_for(10ms)) sum_in_shared_memory(runtime);
}

void child_has_no_segment() {
  const Runtime runtime;
  require(mappings().size() == 4);
  require(status_of_child([] { return static_cast<int>(mappings().size() + open_files().size()); }) == 0);
  sum_in_shared_memory(runtime);
}

void other_user() {
  const Runtime runtime;
  const std::string doorbell = open_files().at(0);
  require(std::filesystem::status(doorbell).permissions() ==
          (std::filesystem::perms::owner_read | std::filesystem::perms::owner_write));
  const auto opens = [&] { return open(doorbell.c_str(), O_RDONLY) >= 0 ? 0 : errno; };
  require(status_of_child(opens) == 0);
  const int as_nobody = status_of_child([&] { return geteuid() == 0 && setuid(65534) == 0 ? opens() : 77; });
  skip_unless(as_nobody != 77);
  require(as_nobody == EACCES);
}

/// Memory that has no name ends with its last process, and the judge sees that none is left.
void killed_with_segments() {
  const Runtime runtime;
  sum_in_shared_memory(runtime);
  require(mappings().size() == 4 &&
          std::ranges::all_of(mappings(), [](const auto& line) { return line.ends_with("(deleted)"); }));
  runtime.world().barrier().get();
  if (runtime.world().rank() == 1) {
    raise(SIGKILL);
  } else {
    stay();
  }
}

/// Rank 1 freezes with rank 0's chunks pulled and its ring full, and ranks 0 and 2 go on.
void frozen_neighbour() {
  const Runtime runtime;
  const Comm world = runtime.world();
  const int rank = world.rank();
  std::array<pid_t, 1> frozen{getpid()};
  world.broadcast(frozen, 1).get();
  std::vector<int> large(1 << 20, rank);
  if (rank == 1) {
    const auto sent = world.send(large, 0);
    world.send(frozen, 0, {.tag = 1}).get();
    require(raise(SIGSTOP) == 0);
    for (int i = 0; i < 100; ++i) require(world.recv_message(0).get().data.size() == 4000);
    return sent.get();
  }
  Future<void> received;
  if (rank == 0) {
    world.recv(frozen, 1, {.tag = 1}).get();
    for (std::string state; state != "T"; std::this_thread::sleep_for(1ms)) {
      std::ifstream("/proc/" + std::to_string(frozen[0]) + "/stat") >> state >> state >> state;
    }
    received = world.recv(large, 1);
    for (int i = 0; i < 100; ++i) world.send(std::vector<int>(1000), 1);
  }
  sum(world.subgroup({0, 2}, "the others"));
  if (rank == 2) return;
  require(!received.ready() && kill(frozen[0], SIGCONT) == 0);
  received.get();
  require(large == std::vector<int>(1 << 20, 1));
}

/// Rank 1 comes to the barrier only once rank 0's MPI has made progress, which rank 0 itself never asks for.
void plain_mpi_advances() {
  const Runtime runtime;
  const int rank = runtime.world().rank();
  std::vector<int> data(50'000, rank);
  MPI_Request request = MPI_REQUEST_NULL;
  require(MPI_Iallreduce(MPI_IN_PLACE, data.data(), 50'000, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request) == MPI_SUCCESS);
  if (rank == 0) runtime.world().barrier({.timeout = 20s}).get();
  require(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && data.back() == 1);
  if (rank == 1) runtime.world().barrier({.timeout = 20s}).get();
}

/// Sums whose last bits depend on their order.
void same_bits() {
  const auto reduce = [](bool shared_memory, std::size_t count) {
    const Runtime runtime({.cuda = false, .shared_memory = shared_memory});
    std::vector<float> data(count);
    for (std::size_t i = 0; i < count; ++i)
      data[i] = 1.0F / static_cast<float>(3 + i % 1009 + 7 * static_cast<std::size_t>(runtime.world().rank()));
    runtime.world().all_reduce(data, Op::avg).get();
    return data;
  };
  for (const std::size_t count : {100, 10'001, 200'003, 1'000'001})
    require(reduce(true, count) == reduce(false, count));
}

}  // namespace

int main(int argc, char** argv) {
  return play({{"few_open_files", few_open_files},
               {"small_files", small_files},
               {"little_address_space", little_address_space},
               {"off_on_one_rank", off_on_one_rank},
               {"tiny_dev_shm", tiny_dev_shm},
               {"no_dev_shm", no_dev_shm},
               {"no_proc_on_one_rank", no_proc_on_one_rank},
               {"containers", containers},
               {"other_network", other_network},
               {"two_runtimes", two_runtimes},
               {"one_of_two_jobs", one_of_two_jobs},
               {"child_has_no_segment", child_has_no_segment},
               {"other_user", other_user},
               {"killed_with_segments", killed_with_segments},
               {"frozen_neighbour", frozen_neighbour},
               {"plain_mpi_advances", plain_mpi_advances},
               {"same_bits", same_bits}},
              argc, argv);
}
