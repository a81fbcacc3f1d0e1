#include "progress/base/threads.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <new>

#include <towline/error.hpp>

namespace towline {
namespace {

constinit bool forked = false;  ///< Written only in a child, before it can have a second thread.

constinit Doorbell private_doorbell;
constinit std::atomic<Doorbell*> current_doorbell{&private_doorbell};  ///< Publishes the doorbell's page.
constinit std::atomic<SharedMemory*> doorbell_page{nullptr};

}  // namespace

void watch_for_forks() {
  static const int error = pthread_atfork(nullptr, nullptr, [] {
    forked = true;
    current_doorbell = &private_doorbell;  // A child inherits no shared memory.
    if (SharedMemory* page = doorbell_page) page->withdraw();
  });
  if (error != 0) throw std::bad_alloc();
}

bool in_forked_child() { return forked; }

void refuse_forked_child() {
  if (forked) throw Error(Errc::launch, "Towline cannot be used in a forked child: communicate from the parent");
}

void become_background_thread(const char* name) {
  pthread_setname_np(pthread_self(), name);
  // Should this fail, it merely stays on its creator's CPU.
  if (cpu_set_t cpus; sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0) sched_setaffinity(0, sizeof cpus, &cpus);
}

bool has_one_cpu() {
  cpu_set_t cpus;
  return sched_getaffinity(getpid(), sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1;
}

Doorbell& doorbell() { return *current_doorbell.load(std::memory_order_acquire); }

const SharedMemory& share_doorbell() {
  static const SharedMemory& page = []() -> SharedMemory& {
    watch_for_forks();
    doorbell_page = new SharedMemory(sizeof(Doorbell));
    current_doorbell = new (doorbell_page.load()->data()) Doorbell;
    // A thread that goes to sleep on the old doorbell after this ring uses only MPI, so a short timer wakes it.
    private_doorbell.ring();
    return *doorbell_page;
  }();
  return page;
}

}  // namespace towline
