#include "progress/base/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

namespace towline {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

}  // namespace

SharedMemory::SharedMemory(std::size_t bytes) {
  rlimit largest{};  // Growing a file past it would raise SIGXFSZ.
  check_system(getrlimit(RLIMIT_FSIZE, &largest) == 0 && bytes <= largest.rlim_cur, EFBIG);
  file_ = PrivateDescriptor([] { return memfd_create("towline-segment", MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  check_system(fchmod(file_.get(), S_IRUSR | S_IWUSR) == 0);
  // Reserving the pages also puts them on the NUMA node of this process, which reads them. It goes in pieces, since a
  // signal may undo a whole call.
  constexpr std::size_t piece = 128 << 10;
  for (std::size_t done = 0; done < bytes; done += piece) {
    while (fallocate(file_.get(), 0, static_cast<off_t>(done), static_cast<off_t>(std::min(piece, bytes - done))) != 0)
      check_system(errno == EINTR);
  }
  check_system(fcntl(file_.get(), F_ADD_SEALS, seals) == 0);
  map(file_.get(), bytes);
}

SharedMemory::SharedMemory(const PrivateDescriptor& file, std::size_t bytes) {
  struct stat status {};
  check_system(fstat(file.get(), &status) == 0);
  const int sealed = fcntl(file.get(), F_GET_SEALS);
  check_system(sealed >= 0 && (sealed & seals) == seals && std::cmp_equal(status.st_size, bytes), EPROTO);
  map(file.get(), bytes);
}

void SharedMemory::map(int file, std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  check_system(data != MAP_FAILED);
  data_.reset(static_cast<std::byte*>(data), [bytes](std::byte* start) { munmap(start, bytes); });
  // A forked child, such as a data loader, could otherwise keep it after the job.
  check_system(madvise(data, bytes, MADV_DONTFORK) == 0);
}

}  // namespace towline
