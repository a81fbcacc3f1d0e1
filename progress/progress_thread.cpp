#include "progress/progress_thread.hpp"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cfenv>

#include "progress/pacer.hpp"
#include "progress/transport/mpi/mpi_transport.hpp"
#include "progress/transport/mpi/program_requests.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

/// A longer gap between turns means that the process was suspended, and does not count against any timeout.
constexpr Time longest_turn = 1s;
constexpr int admissions_per_turn = 1024;
#ifdef NDEBUG
constexpr bool audits = false;
#else
constexpr bool audits = true;
#endif

}  // namespace

/// An engine with all that it runs on.
struct ProgressThread::Stack {
  Stack(const Config& config, const Launch& launch, ClosedChannels& closed, const Log& log)
      : context{.config = config,
                .rank = launch.rank,
                .size = static_cast<int>(launch.hosts.size()),
                .log = log,
                .hosts = launch.hosts,
                .processes = launch.processes},
        mpi(context, launch.communicator, Outbox::packet_bytes(config)),
        transport(context, mpi, launch.node, Outbox::packet_bytes(config)),
        engine(context, {transport, transport.slots(), &program_requests}, closed) {}

  Context context;
  MpiTransport mpi;
  shm::ShmTransport transport;
  ProgramRequests program_requests{context.fatal_error};
  Engine engine;
};

ProgressThread::ProgressThread(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed,
                               const Log& log)
    : config_(config), inbox_(inbox), log_(log), thread_([=, this, &closed] { run(launch, closed); }) {}

void ProgressThread::run(const Launch& launch, ClosedChannels& closed) {
  inbox_.become_consumer();
  pthread_setname_np(pthread_self(), "towline");
  std::fesetenv(FE_DFL_ENV);  // The creator's rounding or flushing to zero would change reductions.
  pin();

  auto stack = std::make_unique<Stack>(config_, launch, closed, log_);
  Engine& engine = stack->engine;
  try {
    loop(*stack, [&] { return engine.over() || abandoned_.load(std::memory_order_relaxed); });
    save_status(engine);
    if (abandoned_) {
      engine.record_unfinished("abandoned");
      // MPI may still use the engine's buffers, so this thread stays here, keeping them, until the process ends.
      abandoned_ = false;
      for (;;) pause();
    }
    stack->transport.close();
    const bool buffers_free = stack->mpi.close();
    if (stack->context.fatal_error) throw Fatal(stack->context.fatal_error.text);
    linger(*stack);
    if (buffers_free) return;
    // MPI still has packets to or from a lost rank, so their memory is never freed.
    engine.record_unfinished({});
    std::ignore = stack.release();
    return;
  } catch (const std::exception& error) {
    const char* preface = dynamic_cast<const Fatal*>(&error) != nullptr ? "" : "the progress thread failed: ";
    log_.last_words(fmt::format("{}{}\nAborting the job.", preface, error.what()));
  }
  engine.record_unfinished("aborted");
  stack->mpi.abort();
}

void ProgressThread::linger(Stack& stack) {
  Engine& engine = stack.engine;
  if (engine.status().messages_held > 0) engine.record_unfinished({});  // Otherwise its end writes the trace.
  {
    const std::lock_guard lock(mutex_);
    lingers_ = engine.status().messages_held > 0;
    saved_.notify_all();
  }
  loop(stack, [&] {
    save_status(engine);
    if (engine.status().messages_held == 0) inbox_.seal();
    if (inbox_.finished()) engine.stop_following();
    return inbox_.finished() && engine.status().pending == 0;
  });
  engine.drop_untaken();
}

bool ProgressThread::wait_for_shutdown() {
  std::unique_lock lock(mutex_);
  saved_.wait(lock, [this] { return lingers_.has_value(); });
  if (*lingers_) return true;
  lock.unlock();
  stop();
  return false;
}

void ProgressThread::stop() {
  inbox_.seal();
  std::call_once(joined_, [this] { thread_.join(); });
}

void ProgressThread::loop(Stack& stack, const std::function<bool()>& done) {
  Engine& engine = stack.engine;
  Context& context = stack.context;
  Time last_turn = steady_now();
  Config pace = config_;
  pace.spin &= !engine.over();
  Pacer pacer(pace, inbox_, stack.transport, desk_);
  for (std::uint64_t turns = 1; !done(); ++turns) {
    const Time now = steady_now();
    context.now += std::min(now - std::exchange(last_turn, now), longest_turn);

    bool worked = admit(engine);
    if (desk_.take_question()) engine.survey([this](std::span<const Reply> replies) { desk_.answer(replies); });
    worked |= engine.turn();
    const EngineStatus status = engine.status();
    inbox_.set_finished(status.admitted - status.pending);
    if (context.fatal_error) collapse(engine, context.fatal_error.text);
    if (audits && turns % std::bit_ceil(status.pending + status.channels.size()) == 0) engine.audit();

    // The next link of a chain goes before a waiter, which most likely waits for the chain's end.
    if (engine.woke_someone() && !inbox_.signals()->any()) pacer.hand_over();
    if (worked) {
      pacer.worked();
    } else {
      pacer.wait(engine.activity(), now);
    }
  }
}

bool ProgressThread::admit(Engine& engine) {
  int count = 0;
  for (; count < admissions_per_turn; ++count) {
    Request* request = inbox_.pop();
    if (request == nullptr) break;
    engine.admit(*request);
  }
  inbox_.signals()->take_each([&](auto&& news) { engine.notice(news); });
  if (!inbox_.exhausted() || !engine.leave()) return count > 0;
  save_status(engine);
  return true;
}

/// After a failed MPI call, envelopes may be lost and no peer can be told. The futures whose buffers are free get the
/// error, the program gets a moment to see it, and then the job is aborted so that no peer hangs.
void ProgressThread::collapse(Engine& engine, const std::string& error) {
  const Failure failure{Errc::mpi, error};
  log_.write(LogLevel::error, failure.text);
  for (const Time end = steady_now() + 1s; steady_now() < end; std::this_thread::sleep_for(1ms)) {
    admit(engine);
    engine.fail_everything(failure);
  }
  throw Fatal(error);
}

void ProgressThread::pin() const {
  if (config_.progress_cpu < 0) return;
  cpu_set_t cpus;
  bool pinned = false;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) {
    for (int cpu = 0, index = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &cpus) && index++ != config_.progress_cpu) CPU_CLR(cpu, &cpus);
    }
    pinned = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
  }
  if (!pinned) log_.write(LogLevel::warning, "TOWLINE_PROGRESS_CPU: the progress thread could not be pinned");
}

void ProgressThread::abandon() {
  if (inbox_.on_progress_thread()) return;
  abandoned_ = true;
  for (int tries = 0; abandoned_ && tries < 2000; ++tries) {
    wake_progress_threads();
    std::this_thread::sleep_for(1ms);
  }
}

void ProgressThread::save_status(const Engine& engine) {
  const std::lock_guard lock(mutex_);
  last_status_ = {engine.status().context.counters, engine.status().list_lost()};
  saved_.notify_all();
}

LastStatus ProgressThread::last_status() const {
  std::unique_lock lock(mutex_);
  saved_.wait(lock, [this] { return last_status_.has_value(); });
  return *last_status_;
}

}  // namespace towline
