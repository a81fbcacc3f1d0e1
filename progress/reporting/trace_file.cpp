#include "progress/reporting/trace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "progress/base/threads.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_waiting_bytes = 16 << 20;
constexpr std::string_view no_events = "[\n]\n";
constexpr std::string_view beginning = "[\n{\"ph\":\"M\",\"name\":\"process_name\"";
constexpr std::string_view ending = "\n]\n";

[[noreturn]] void throw_errno(int code = errno) { throw std::system_error(code, std::generic_category()); }

class OpenFile {
 public:
  explicit OpenFile(const std::string& path)
      : descriptor_(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
    if (descriptor_ < 0) throw_errno();
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() {
    flock(descriptor_, LOCK_UN);  // A child that was forked meanwhile would keep the lock.
    close(descriptor_);
  }

  /// Polls, since the holder may be frozen. Returns 0, or why it has no lock.
  template <class F>
  int lock_while(F wanted) const {
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0) {
      if (const int code = errno; (code != EINTR && code != EWOULDBLOCK) || !wanted()) return code;
      std::this_thread::sleep_for(1ms);
    }
    return 0;
  }

  /// The events go in before the closing bracket. If they do not all fit, the file is left as it was.
  void append(std::string& events) const {
    const off_t size = lseek(descriptor_, 0, SEEK_END);
    const bool first = size <= std::ssize(no_events);
    const off_t at = first ? 0 : size - std::ssize(ending);
    if (first) events.front() = '[';
    if (write(events += ending, at)) return;
    const int code = errno;
    cut(at, first ? no_events : ending);
    throw_errno(code);
  }

  /// Makes the file end with `tail` at `at`, as far as it can: a device has no end.
  void cut(off_t at, std::string_view tail) const {
    if (ftruncate(descriptor_, at + std::ssize(tail)) == 0) write(tail, at);
  }

 private:
  bool write(std::string_view rest, off_t at) const {
    while (!rest.empty()) {
      const ssize_t written = pwrite(descriptor_, rest.data(), rest.size(), at);
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) return false;
      rest.remove_prefix(written);
      at += written;
    }
    return true;
  }

  int descriptor_;
};

std::filesystem::file_time_type load_time() {
  static const auto time = std::filesystem::file_time_type::clock::now();
  return time;
}
[[maybe_unused]] const auto taken_at_load = load_time();

/// Ranks may start their runtimes at any time. But none writes before MPI is up, and by then all of them exist.
bool written_by_this_job(const std::string& path) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::last_write_time(path) < load_time()) return false;
  std::string head(beginning.size(), '\0');
  std::ifstream(path).read(head.data(), std::ssize(head));
  return head == beginning;
}

/// The absolute path that each setting stands for, since the program may change its working directory.
class Places {
 public:
  /// Empty if there is none.
  std::string find(const std::string& setting) {
    const std::lock_guard lock(mutex_);
    return paths_[setting];
  }
  void set(const std::string& setting, const std::string& path) {
    const std::lock_guard lock(mutex_);
    paths_[setting] = path;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> paths_;
};

/// Never destroyed, since a runtime may start during exit.
Places& places() {
  static auto* const instance = new Places;
  return *instance;
}

constinit std::atomic<int> busy_writers{0};  ///< Publishes nothing.

/// An error that nobody catches ends the process sooner than a writer wakes, and is the event most worth having.
void finish_before_terminate() {
  static const std::terminate_handler previous = std::set_terminate([] {
    for (int tries = 0; tries < 1000 && busy_writers > 0 && !in_forked_child(); ++tries)
      std::this_thread::sleep_for(1ms);
    previous();
  });
}

}  // namespace

struct TraceFile::Writer {
  void run() {
    become_background_thread("towline-trace");
    // Beyond `ulimit -f`, a write then fails in place of ending the process.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    std::unique_lock lock(mutex);
    while (changed.wait(lock, [this] { return busy || closed; }), busy) {
      std::string events = std::exchange(waiting, {});
      lock.unlock();
      std::string failure = write(events);
      lock.lock();
      error = std::move(failure);
      if (!error.empty() || closed) waiting.clear();
      if (!waiting.empty()) continue;
      busy = false;
      --busy_writers;
      changed.notify_all();
    }
  }

  /// Returns what went wrong, if anything.
  std::string write(std::string& events) const {
    try {
      const OpenFile file(path);
      if (const int code = file.lock_while([this] { return !closed; }); code != 0) throw_errno(code);
      file.append(events);
      return {};
    } catch (const std::exception& failure) {
      return failure.what();
    }
  }

  std::string path;
  std::mutex mutex;  ///< Guards the rest, and is never held during a call to the file system.
  std::condition_variable changed;
  std::string waiting;
  std::string error;
  bool busy = false;
  std::atomic<bool> closed = false;  ///< Publishes nothing.
};

void TraceFile::prepare(const std::string& path) {
  const std::string known = places().find(path);
  const std::string absolute = std::filesystem::absolute(path);
  // The variable names one file for the whole job. A `Config` names one from where the program is now.
  const char* variable = std::getenv("TOWLINE_TRACE");
  // A variable that says anything overrides the `Config`, so it differs from the path only by the spaces around it.
  const bool from_variable = variable != nullptr && std::string_view(variable).find(path) != std::string_view::npos;
  if (known == absolute || (!known.empty() && from_variable)) return;

  const OpenFile file(absolute);
  // The lock keeps another rank from writing between the look and the cut. Start-up does not depend on getting it.
  file.lock_while([end = steady_now() + 200ms] { return steady_now() < end; });
  if (!written_by_this_job(absolute)) file.cut(0, no_events);
  places().set(path, absolute);
}

TraceFile::TraceFile(const std::string& path) : writer_(std::make_shared<Writer>()) {
  const std::string known = places().find(path);
  writer_->path = known.empty() ? path : known;
  finish_before_terminate();
  std::thread([writer = writer_] { writer->run(); }).detach();
}

TraceFile::~TraceFile() {
  const std::lock_guard lock(writer_->mutex);
  writer_->closed = true;
  writer_->changed.notify_all();
}

bool TraceFile::append(const std::string& events) {
  const std::lock_guard lock(writer_->mutex);
  if (events.empty() || !writer_->error.empty()) return true;
  if (writer_->waiting.size() >= most_waiting_bytes) return false;
  writer_->waiting += events;
  if (!std::exchange(writer_->busy, true)) ++busy_writers;
  writer_->changed.notify_all();
  return true;
}

bool TraceFile::wait(Time limit) {
  std::unique_lock lock(writer_->mutex);
  return writer_->changed.wait_for(lock, limit, [this] { return !writer_->busy; });
}

std::string TraceFile::error() const {
  const std::lock_guard lock(writer_->mutex);
  return writer_->error;
}

}  // namespace towline
