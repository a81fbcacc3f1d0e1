// Shows, through MPI's profiling interface, that between start-up and shutdown only one thread calls MPI, and that it
// runs none of the program's code. `all-calls-watched` checks that the list below leaves out no call of the library's.

#include <mpi.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <set>
#include <thread>

#include <towline/towline.hpp>

namespace {

using namespace std::chrono_literals;
using namespace towline;

std::mutex mutex;
bool watching = false;
std::set<std::thread::id> callers;
std::set<std::thread::id> program_threads;

void note_call() {
  const std::scoped_lock lock(mutex);
  if (watching) callers.insert(std::this_thread::get_id());
}

void note_program() {
  const std::scoped_lock lock(mutex);
  program_threads.insert(std::this_thread::get_id());
}

void watch(bool on) {
  const std::scoped_lock lock(mutex);
  watching = on;
}

/// Uses each kind of entry point, on paths that succeed and on paths that fail.
void exercise(const Runtime& runtime, int thread) {
  note_program();
  const Comm comm = runtime.world().channel(std::to_string(thread)).subgroup({1, 0}, "pair");
  const int peer = 1 - comm.rank();
  const auto owner = [] { return std::shared_ptr<void>(nullptr, [](void*) { note_program(); }); };
  for (const std::size_t count : {1, 200'000}) {
    std::vector<float> data(count);
    std::vector<float> all(2 * count);
    comm.send(std::vector<float>(count), peer, {.keep_alive = owner()});
    const auto meet = [&](const Message&) {
      note_program();
      return comm.barrier();
    };
    comm.recv_message(any_source).then(meet).get();
    comm.all_reduce(data, Op::avg).get();
    comm.all_gather(data, all).get();
    const auto sent = comm.send(all, peer);
    when_all(sent, comm.recv(data, peer)).wait();
  }
  comm.recv_message(peer, {.keep_alive = owner()}).cancel();
  comm.recv_message(peer, {.timeout = 1ms}).wait();
  comm.barrier({.tag = peer}).on_ready([](const Future<void>&) { note_program(); }).get();
  std::ignore = runtime.pending();
  std::ignore = runtime.counters();
}

}  // namespace

// clang-format off
#define WATCH(name, parameters, arguments) \
  extern "C" int MPI_##name parameters { note_call(); return PMPI_##name arguments; }
WATCH(Abort, (MPI_Comm a, int b), (a, b))
WATCH(Allgather, (const void* a, int b, MPI_Datatype c, void* d, int e, MPI_Datatype f, MPI_Comm g), (a, b, c, d, e, f, g))
WATCH(Alltoall, (const void* a, int b, MPI_Datatype c, void* d, int e, MPI_Datatype f, MPI_Comm g), (a, b, c, d, e, f, g))
WATCH(Cancel, (MPI_Request* a), (a))
WATCH(Comm_create_keyval, (MPI_Comm_copy_attr_function* a, MPI_Comm_delete_attr_function* b, int* c, void* d), (a, b, c, d))
WATCH(Comm_dup, (MPI_Comm a, MPI_Comm* b), (a, b))
WATCH(Comm_free, (MPI_Comm* a), (a))
WATCH(Comm_rank, (MPI_Comm a, int* b), (a, b))
WATCH(Comm_set_attr, (MPI_Comm a, int b, void* c), (a, b, c))
WATCH(Comm_set_errhandler, (MPI_Comm a, MPI_Errhandler b), (a, b))
WATCH(Comm_size, (MPI_Comm a, int* b), (a, b))
WATCH(Error_string, (int a, char* b, int* c), (a, b, c))
WATCH(Comm_test_inter, (MPI_Comm a, int* b), (a, b))
WATCH(Finalize, (), ())
WATCH(Finalized, (int* a), (a))
WATCH(Get_count, (const MPI_Status* a, MPI_Datatype b, int* c), (a, b, c))
WATCH(Get_library_version, (char* a, int* b), (a, b))
WATCH(Init_thread, (int* a, char*** b, int c, int* d), (a, b, c, d))
WATCH(Initialized, (int* a), (a))
WATCH(Irecv, (void* a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Request* g), (a, b, c, d, e, f, g))
WATCH(Isend, (const void* a, int b, MPI_Datatype c, int d, int e, MPI_Comm f, MPI_Request* g), (a, b, c, d, e, f, g))
WATCH(Query_thread, (int* a), (a))
WATCH(T_cvar_get_index, (const char* a, int* b), (a, b))
WATCH(T_init_thread, (int a, int* b), (a, b))
WATCH(Request_free, (MPI_Request* a), (a))
WATCH(Request_get_status, (MPI_Request a, int* b, MPI_Status* c), (a, b, c))
WATCH(Test_cancelled, (const MPI_Status* a, int* b), (a, b))
WATCH(Test, (MPI_Request* a, int* b, MPI_Status* c), (a, b, c))
WATCH(Testsome, (int a, MPI_Request* b, int* c, int* d, MPI_Status* e), (a, b, c, d, e))
WATCH(Wait, (MPI_Request* a, MPI_Status* b), (a, b))
// clang-format on

int main() {
  set_log_sink([](LogLevel, std::string_view) { note_program(); });
  const Runtime runtime({.log_level = LogLevel::debug});
  watch(true);
  {
    std::array<std::jthread, 3> threads;
    for (int i = 0; i < 3; ++i) threads.at(i) = std::jthread([&, i] { exercise(runtime, i); });
    exercise(runtime, 3);
  }
  std::this_thread::sleep_for(300ms);  // With shared memory, MPI is called only by an idle progress thread.
  watch(false);

  const std::scoped_lock lock(mutex);
  std::size_t shared = 0;
  for (const std::thread::id caller : callers) shared += program_threads.count(caller);
  std::printf("%zu thread(s) called MPI, %zu ran the program's code, and %zu did both\n", callers.size(),
              program_threads.size(), shared);
  return callers.size() == 1 && shared == 0 ? 0 : 1;
}
