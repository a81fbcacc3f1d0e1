#include "api/job.hpp"

#include <cstdio>
#include <exception>
#include <latch>
#include <mutex>
#include <stdexcept>
#include <thread>

Job::Job(const towline::Config& wanted)
    : runtime(start_world(wanted)),
      config(runtime.config()),
      world(runtime.world()),
      meeting(world.channel("meeting")),
      rank(world.rank()),
      size(world.size()),
      left((rank + size - 1) % size),
      right((rank + 1) % size),
      large(2 * config.chunk_bytes + config.eager_bytes + 3) {}

Job::~Job() {
  if (std::uncaught_exceptions() == 0) {
    meeting.barrier({.timeout = 3 * patience}).wait();
  } else {
    [[maybe_unused]] static const auto* const abandoned = new (std::nothrow) towline::Runtime(std::move(runtime));
  }
}

void Job::meet() const { meeting.barrier({.timeout = 3 * patience}).get(); }

void Job::flush(const Comm& comm) const {
  constexpr int marker = 1 << 30;
  const auto sent = comm.send(Bytes(), right, {.tag = marker});
  comm.recv_message(left, {.tag = marker}).get();
  sent.get();
}

void Job::require_usable(const Comm& comm) const {
  const auto sent = comm.send(pattern(large, rank), right, {.tag = 99});
  REQUIRE(is_pattern(comm.recv_message(left, {.tag = 99}).get().data, large, left));
  sent.get();
  int ranks = 1;
  comm.all_reduce(one(ranks), Op::sum, {.timeout = patience}).get();
  REQUIRE(ranks == size);
}

std::vector<std::size_t> Job::sizes() const {
  std::vector<std::size_t> result{0, 1, 7, (config.window_chunks + 1) * config.chunk_bytes + 5};
  for (const std::size_t edge : {config.eager_bytes, config.chunk_bytes, 2 * config.chunk_bytes}) {
    result.insert(result.end(), {edge > 0 ? edge - 1 : 0, edge, edge + 1});
  }
  return result;
}

struct Log::Shared {
  std::mutex mutex;
  std::vector<std::string> entries;
};

Log::Log() : shared_(std::make_shared<Shared>()) {
  towline::set_log_sink([shared = shared_](towline::LogLevel /*level*/, std::string_view text) {
    const std::scoped_lock lock(shared->mutex);
    shared->entries.emplace_back(text);
  });
}

Log::~Log() { towline::set_log_sink({}); }

std::vector<std::string> Log::entries() const {
  const std::scoped_lock lock(shared_->mutex);
  return shared_->entries;
}

int Log::count(std::string_view part) const {
  int found = 0;
  for (const std::string& entry : entries()) found += contains(entry, part) ? 1 : 0;
  return found;
}

bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

void on_threads(int count, const std::function<void(int)>& work) {
  std::vector<std::exception_ptr> errors(count);
  {
    std::latch start(count);
    std::vector<std::jthread> threads(count);
    for (int index = 0; index < count; ++index) {
      threads[index] = std::jthread([&, index] {
        start.arrive_and_wait();
        try {
          work(index);
        } catch (const std::exception& error) {
          // Said at once, as the other threads may now wait for ever.
          std::fprintf(stderr, "thread %d failed: %s\n", index, error.what());
          errors[index] = std::current_exception();
        }
      });
    }
  }
  for (const auto& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void ensure(bool condition, const char* what) {
  if (!condition) throw std::logic_error(std::string("not true: ") + what);
}

std::optional<Errc> failure(const Future<void>& future) {
  ensure(future.wait_for(patience), "the future becomes ready");
  try {
    future.get();
  } catch (const towline::Error& error) {
    return error.code();
  }
  return std::nullopt;
}

std::string expect_failure(Errc code, const Future<void>& future, std::initializer_list<std::string_view> parts) {
  REQUIRE(future.wait_for(patience));
  return expect_error(
      code, [&] { future.get(); }, parts);
}
