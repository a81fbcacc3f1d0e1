#include "progress/driver.hpp"

#include "progress/base/float_modes.hpp"
#include "progress/base/yielder.hpp"

namespace towline {
namespace {

/// A longer gap between turns means that the process was suspended, and does not count against any timeout.
constexpr Time longest_turn = std::chrono::seconds(1);
constexpr int admissions_per_turn = 1024;
/// Through shared memory a packet costs little, and the peer can work on one while the next is being filled.
constexpr int admissions_per_packet = 16;
/// A caller with nothing to do looks for news this often between two turns, which takes about a microsecond.
constexpr int looks_per_turn = 64;
#ifdef NDEBUG
constexpr bool audits = false;
#else
constexpr bool audits = true;
#endif

}  // namespace

Driver::Driver(const Config& config, const Launch& launch, Inbox& inbox, ClosedChannels& closed, const Log& log,
               StatusDesk& desk, const std::atomic<bool>& stopping)
    : context{.config = config,
              .rank = launch.rank,
              .size = static_cast<int>(launch.hosts.size()),
              .log = log,
              .hosts = launch.hosts,
              .processes = launch.processes,
              .joined = launch.joined},
      remote(launch.make_transport(context)),
      transport(context, *remote, launch.node, Outbox::packet_bytes(config)),
      engine(context, {transport, transport.slots(), remote->mpi_requests()}, closed),
      keep_core(launch.oversubscribed ? Time{} : Yielder::keep_core),
      inbox_(inbox),
      desk_(desk),
      stopping_(stopping) {}

bool Driver::admit(Thread thread) {
  int count = 0;
  for (; count < admissions_per_turn; ++count) {
    const Request* next = inbox_.peek();
    request_left_ = next != nullptr && next->needs_progress_thread && thread == Thread::caller;
    if (next == nullptr || request_left_) break;
    engine.admit(*inbox_.pop());
    if (count % admissions_per_packet == 0 && transport.all_local()) engine.flush();
  }
  inbox_.signals()->take_each([&](auto&& news) { engine.notice(news); });
  return count > 0;
}

bool Driver::turn(Thread thread, Time now) {
  if (callers_error_) std::rethrow_exception(callers_error_);
  if (context.fatal_error) return false;
  if (now > last_turn_) context.now += std::min(now - std::exchange(last_turn_, now), longest_turn);

  bool worked = admit(thread);
  if (desk_.take_question()) engine.survey([this](std::span<const Reply> replies) { desk_.answer(replies); });
  worked |= engine.turn();
  const EngineStatus status = engine.status();
  inbox_.set_finished(status.admitted - status.pending);
  const bool audit_due = audits && ++turns_ % std::bit_ceil(status.pending + status.channels.size()) == 0;
  if (audit_due && !context.fatal_error) engine.audit();
  return worked;
}

bool Driver::review_callers() {
  const bool ending =
      inbox_.closed() || stopping_.load(std::memory_order_relaxed) || context.fatal_error || callers_error_;
  const bool open = !transport.polls_mpi() && !ending && !request_left_ && !engine.needs_progress_thread();
  inbox_.engine_lock().open_to(open ? this : nullptr);
  return open;
}

void Driver::run_for(const detail::State& awaited, Time now, Time deadline) noexcept {
  const DefaultFloatModes modes;
  consumed_here = &inbox_;
  try {
    run_as_caller(awaited, now, deadline);
  } catch (...) {
    callers_error_ = std::current_exception();
    review_callers();
  }
  consumed_here = nullptr;
}

void Driver::run_as_caller(const detail::State& awaited, Time now, Time deadline) {
  EngineLock& lock = inbox_.engine_lock();
  for (;;) {
    const bool worked = turn(Thread::caller, now);
    const bool open = review_callers();
    // A thread that has its result may need this core. But the next link of a chain goes first.
    const bool hands_over = engine.woke_someone() && !inbox_.signals()->any();
    if (!awaited.ready()) now = steady_now();  // The last turn goes without, as that would delay the caller.
    if (worked) last_work = now;
    last_caller = now;
    lock.note_caller(now);
    if (awaited.ready()) return;
    const bool idle = !worked && now - last_work >= keep_core;
    if (idle || hands_over || !open || now >= deadline) return lock.note_caller({});
    if (worked || !transport.all_local()) continue;
    for (int look = 0; look < looks_per_turn && !transport.has_news(); ++look) relax_cpu();
  }
}

}  // namespace towline
