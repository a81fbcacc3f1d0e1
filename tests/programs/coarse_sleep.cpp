// Preloaded, it makes every sleep last a millisecond or more, as under gVisor.

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <ctime>

extern "C" int nanosleep(const timespec* wanted, timespec* left) {
  timespec span = *wanted;
  span.tv_nsec = std::max<long>(span.tv_nsec, 1'000'000);
  return static_cast<int>(syscall(SYS_nanosleep, &span, left));
}
