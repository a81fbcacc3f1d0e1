#include "progress/base/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <utility>

namespace towline {
namespace {

constexpr int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

std::string memory_name(std::uint64_t token) { return "towline-" + std::to_string(token); }

}  // namespace

SharedMemory::SharedMemory(std::size_t bytes) {
  rlimit largest{};  // Growing a file past it would raise SIGXFSZ.
  check_system(getrlimit(RLIMIT_FSIZE, &largest) == 0 && bytes <= largest.rlim_cur, EFBIG);
  check_system(getentropy(&token_, sizeof token_) == 0);
  file_ = Descriptor(memfd_create(memory_name(token_).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  check_system(file_.get() >= 0 && fchmod(file_.get(), S_IRUSR | S_IWUSR) == 0);
  // Reserving the pages also puts them on the NUMA node of this process, which reads them. It goes in pieces, since a
  // signal may undo a whole call.
  constexpr std::size_t piece = 128 << 10;
  for (std::size_t done = 0; done < bytes; done += piece) {
    while (fallocate(file_.get(), 0, static_cast<off_t>(done), static_cast<off_t>(std::min(piece, bytes - done))) != 0)
      check_system(errno == EINTR);
  }
  check_system(fcntl(file_.get(), F_ADD_SEALS, seals) == 0);
  map(bytes);
}

SharedMemory::SharedMemory(const Address& address, std::size_t bytes) : token_(address.token) {
  const std::string path = "/proc/" + std::to_string(address.process) + "/fd/" + std::to_string(address.descriptor);
  // The name is read first, since merely opening a stranger's pipe or device can have effects.
  std::error_code error;
  const std::string target = std::filesystem::read_symlink(path, error);
  check_system(target.starts_with("/memfd:" + memory_name(token_)),
               error && error.value() != ENOENT ? error.value() : ESRCH);
  file_ = Descriptor(open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct stat status {};
  check_system(file_.get() >= 0 && fstat(file_.get(), &status) == 0);
  const int sealed = fcntl(file_.get(), F_GET_SEALS);
  check_system(sealed >= 0 && (sealed & seals) == seals && std::cmp_equal(status.st_size, bytes), ESRCH);
  map(bytes);
  withdraw();
}

void SharedMemory::map(std::size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  check_system(data != MAP_FAILED);
  data_.reset(static_cast<std::byte*>(data), [bytes](std::byte* start) { munmap(start, bytes); });
  // A forked child, such as a data loader, could otherwise keep it after the job.
  check_system(madvise(data, bytes, MADV_DONTFORK) == 0);
}

SharedMemory::Address SharedMemory::address() const { return {getpid(), file_.get(), token_}; }

}  // namespace towline
