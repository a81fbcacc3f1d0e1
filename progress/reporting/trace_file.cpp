#include "progress/reporting/trace_file.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

#include "progress/base/descriptor.hpp"
#include "progress/base/threads.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_waiting_bytes = 16 << 20;
constexpr std::string_view no_events = "[\n]\n";
constexpr std::string_view beginning = "[\n{\"ph\":\"M\",\"name\":\"process_name\"";
constexpr std::string_view ending = "\n]\n";

/// The trace file, opened for one change under its lock.
class JsonArrayFile {
 public:
  explicit JsonArrayFile(const std::string& path)
      : file_(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0666)) {
    check_system(file_.get() >= 0);
  }
  /// Closing is not enough, since a child that was forked meanwhile would keep the lock.
  ~JsonArrayFile() { flock(file_.get(), LOCK_UN); }

  /// Polls for the lock, since the rank that has it may be frozen. Returns 0, or else an `errno`.
  int lock_while(auto wanted) const {
    while (flock(file_.get(), LOCK_EX | LOCK_NB) != 0) {
      if (const int code = errno; (code != EINTR && code != EWOULDBLOCK) || !wanted()) return code;
      std::this_thread::sleep_for(1ms);
    }
    return 0;
  }

  /// The events go in before the closing bracket. If they do not all fit, the file is left as it was.
  void append(std::string& events) const {
    const off_t size = lseek(file_.get(), 0, SEEK_END);
    const bool first = size <= std::ssize(no_events);
    const off_t at = first ? 0 : size - std::ssize(ending);
    if (first) events.front() = '[';
    events += ending;
    if (write(events, at)) return;
    const int code = errno;
    cut(at, first ? no_events : ending);
    throw std::system_error(code, std::generic_category());
  }

  /// Makes the file end with `tail` at `at`, as far as it can: a device has no end.
  void cut(off_t at, std::string_view tail) const {
    if (ftruncate(file_.get(), at + std::ssize(tail)) == 0) write(tail, at);
  }

 private:
  bool write(std::string_view rest, off_t at) const {
    while (!rest.empty()) {
      const ssize_t written = pwrite(file_.get(), rest.data(), rest.size(), at);
      if (written < 0 && errno == EINTR) continue;
      if (written < 0) return false;
      rest.remove_prefix(written);
      at += written;
    }
    return true;
  }

  Descriptor file_;
};

std::filesystem::file_time_type load_time() {
  static const auto time = std::filesystem::file_time_type::clock::now();
  return time;
}
[[maybe_unused]] const auto taken_at_load = load_time();

/// No rank writes before MPI is up, and by then every rank has loaded the library. So an older file is another job's.
bool written_by_this_job(const std::string& path) {
  if (!std::filesystem::is_regular_file(path) || std::filesystem::last_write_time(path) < load_time()) return false;
  std::string head(beginning.size(), '\0');
  std::ifstream(path).read(head.data(), std::ssize(head));
  return head == beginning;
}

/// The absolute path that each setting stands for, since the program may change its working directory.
struct AbsolutePaths {
  std::mutex mutex;
  std::map<std::string, std::string> by_setting;
};

/// Never destroyed, since a runtime may start during exit.
AbsolutePaths& absolute_paths() {
  static auto* const instance = new AbsolutePaths;
  return *instance;
}

/// Empty until `prepare` has seen the setting.
std::string absolute_path_of(const std::string& setting) {
  const std::lock_guard lock(absolute_paths().mutex);
  return absolute_paths().by_setting[setting];
}

constinit std::atomic<int> busy_writers{0};  ///< Publishes nothing.

/// An error that nobody catches ends the process sooner than a writer wakes, and is the event most worth having.
void finish_before_terminate() {
  static const std::terminate_handler previous = std::set_terminate([] {
    poll_for(1s, [] { return busy_writers == 0 || in_forked_child(); });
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
    for (;;) {
      changed.wait(lock, [this] { return busy || closed; });
      if (!busy) return;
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
      const JsonArrayFile file(path);
      const int code = file.lock_while([this] { return !closed; });
      check_system(code == 0, code);
      file.append(events);
      return {};
    } catch (const std::exception& failure) {
      return failure.what();
    }
  }

  std::string path;
  std::mutex mutex;  ///< Guards the rest, and is never locked during a call to the file system.
  std::condition_variable changed;
  std::string waiting;
  std::string error;
  bool busy = false;
  std::atomic<bool> closed = false;  ///< Publishes nothing.
};

void TraceFile::prepare(const std::string& path) {
  const std::string known = absolute_path_of(path);
  const std::string absolute = std::filesystem::absolute(path);
  // The variable names one file for the whole job. A `Config` names one from where the program is now.
  const char* variable = std::getenv("TOWLINE_TRACE");
  // A variable that says anything overrides the `Config`, so it differs from the path only by the spaces around it.
  const bool from_variable = variable != nullptr && std::string_view(variable).find(path) != std::string_view::npos;
  if (known == absolute || (!known.empty() && from_variable)) return;

  const JsonArrayFile file(absolute);
  // The lock keeps another rank from writing between the check and the cut. Start-up does not depend on getting it.
  file.lock_while([end = steady_now() + 200ms] { return steady_now() < end; });
  if (!written_by_this_job(absolute)) file.cut(0, no_events);
  const std::lock_guard lock(absolute_paths().mutex);
  absolute_paths().by_setting[path] = absolute;
}

TraceFile::TraceFile(const std::string& path) : writer_(std::make_shared<Writer>()) {
  const std::string known = absolute_path_of(path);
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
