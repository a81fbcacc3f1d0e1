#include "progress/base/threads.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <mutex>
#include <optional>

namespace towline {
namespace {

struct ProcessDoorbell {
  Doorbell unshared;
  std::atomic<Doorbell*> current{&unshared};  ///< Publishes the page.
  std::atomic<int> event_number{-1};          ///< Publishes nothing.
  std::mutex mutex;                           ///< Guards the rest.
  std::optional<SharedMemory> page;
  PrivateDescriptor event;
};

}  // namespace

void become_background_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  // Should this fail, it merely stays on its creator's CPU.
  if (cpu_set_t cpus; sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0) sched_setaffinity(0, sizeof cpus, &cpus);
}

bool has_one_cpu() {
  cpu_set_t cpus;
  return sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
}

Doorbell& doorbell() { return *of_this_process<ProcessDoorbell>().current.load(); }

const SharedMemory& share_doorbell() {
  auto& bell = of_this_process<ProcessDoorbell>();
  const std::lock_guard lock(bell.mutex);
  if (bell.page) return *bell.page;
  const SharedMemory& page = bell.page.emplace(sizeof(Doorbell));
  bell.current = new (page.data()) Doorbell;
  // A thread that waits on the old futex after this ring uses only MPI, so a short timer wakes it.
  bell.unshared.ring();
  bell.unshared.ring_event(bell.event_number);
  return page;
}

int doorbell_event() {
  auto& bell = of_this_process<ProcessDoorbell>();
  const std::lock_guard lock(bell.mutex);
  if (!bell.event) bell.event = PrivateDescriptor([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  bell.event_number = bell.event.get();
  return bell.event.get();
}

void wake_progress_threads() {
  auto& bell = of_this_process<ProcessDoorbell>();
  Doorbell& current = *bell.current.load();
  current.ring();
  current.ring_event(bell.event_number);
}

}  // namespace towline
