#include "progress/base/forks.hpp"

#include <pthread.h>

#include <mutex>
#include <new>
#include <set>

#include <towline/error.hpp>

namespace towline {
namespace {

constinit std::atomic<bool> forked{false};  ///< Publishes nothing.
constinit std::mutex descriptors_mutex;

/// Never destroyed, since exit needs it.
std::set<int>& private_descriptors() {
  static auto* const open = new std::set<int>;
  return *open;
}

void begin_as_child() {
  ++forks_so_far;
  forked = true;
  for (const int descriptor : private_descriptors()) close(descriptor);
  private_descriptors().clear();
  descriptors_mutex.unlock();
}

}  // namespace

void watch_for_forks() {
  static const int error =
      pthread_atfork([] { descriptors_mutex.lock(); }, [] { descriptors_mutex.unlock(); }, begin_as_child);
  if (error != 0) throw std::bad_alloc();
}

bool in_forked_child() { return forked.load(std::memory_order_relaxed); }

void stop_being_forked_child() { forked = false; }

void refuse_forked_child() {
  throw Error(Errc::launch,
              "a forked child cannot use its parent's runtime, nor MPI: communicate from the parent, or join a new "
              "world");
}

PrivateDescriptor::PrivateDescriptor(const std::function<int()>& open) {
  watch_for_forks();
  const std::lock_guard lock(descriptors_mutex);
  Descriptor opened(open());
  check_system(opened.get() >= 0);
  private_descriptors().insert(opened.get());
  number_ = opened.release();
}

PrivateDescriptor::~PrivateDescriptor() {
  if (number_ < 0 || origin_.inherited()) return;
  const std::lock_guard lock(descriptors_mutex);
  private_descriptors().erase(number_);
  close(number_);
}

}  // namespace towline
