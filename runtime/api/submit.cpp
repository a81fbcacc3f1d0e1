// The way of every operation into the engine, on its caller's thread.

#include <towline/mpi.hpp>

#include "progress/base/exit_hook.hpp"
#include "progress/request/report.hpp"
#include "runtime/api/arguments.hpp"
#include "runtime/api/follows.hpp"
#include "runtime/startup/core.hpp"
#include "runtime/startup/process.hpp"

namespace towline {
namespace {

using detail::Access;
using detail::Call;
using detail::Core;
using detail::Reference;

/// The inbox's count lags behind the futures, so only the engine can say for sure.
bool at_limit(Core& core) {
  bool full = runs_an_engine();
  if (!full) core.inspect([&](const EngineStatus& engine) { full = engine.pending >= core.config().max_pending; });
  return full;
}

Reference submit_call(Core& core, Channel& channel, const Call& call, const Options& options,
                      const std::function<int(void*)>* function) {
  core.origin().require_own();
  exit_hook::arm();
  const Config& config = core.config();
  std::unique_ptr<Request> request(Request::make(call.kind));
  request->channel = &channel;
  request->inbox = &core.inbox();
  if (function != nullptr) static_cast<MpiCallRequest&>(*request).call = function;
  take_arguments(call, options, config, *request);
  if (core.inbox().pending() >= config.max_pending && at_limit(core)) {
    throw Error(Errc::limit, fmt::format("{}: TOWLINE_MAX_PENDING is {}, and that many operations are pending",
                                         title(*request), config.max_pending));
  }

  if (!config.trace.empty()) request->phase_times = std::make_unique<PhaseTimes>(PhaseTimes{wall_now()});
  for (Region* buffer : {&request->in, &request->out}) {
    if (buffer->bytes > 0) buffer->memory = core.gpus().locate(buffer->memory.pointer, buffer->bytes);
  }
  // `capture` would find nothing here too, but this keeps a call into it off the path of small host messages.
  if (request->needs_gpu() || options.after.kind() != After::Kind::automatic) {
    request->gating.gates = core.gpus().capture(options.after, request->in.memory, request->out.memory);
    if (request->needs_gpu()) process::watch_for_cuda_exit();
  }
  request->needs_progress_thread = request->needs_gpu() || function != nullptr;
  std::shared_ptr<const void> kept = options.keep_alive.copy();
  const bool has_buffers = request->in.bytes > 0 || request->out.bytes > 0 || function != nullptr;
  request->borrowing.borrows = has_buffers && !call.owns_buffers && kept.use_count() == 0;
  request->borrowing.exceptions_at_start = static_cast<std::uint8_t>(std::uncaught_exceptions());
  if (options.follows) follow(options.follows.state(), *request);
  if (channel.closed.load(std::memory_order_relaxed)) {
    request->refusal = std::make_unique<Failure>(closed_here(*request));
    if (channel.reopened) request->channel = core.world().get();
  }

  Request& submitted = *request.release();
  Reference future(&submitted);
  // Even one that must fail goes to the engine if it can, since only that knows what else uses its buffers.
  if (!core.inbox().push(submitted))
    submitted.turn_away(submitted.refusal ? *submitted.refusal : came_after_shutdown(submitted));
  if (kept.use_count() != 0) detail::keep_alive_until(submitted, std::move(kept));
  return future;
}

}  // namespace

Reference Comm::enqueue(const Call& call, const Options& options) const {
  Channel& channel = Access::channel(*this);
  return submit_call(*core_, channel, call, options, nullptr);
}

Future<void> mpi::submit(const Comm& comm, std::function<int(MPI_Request*)> call, const Options& options) {
  Channel& channel = Access::channel(comm);
  if (!call) throw Error(Errc::invalid_argument, "mpi::submit: the call is empty");
  if (Access::core(comm).joined())
    throw Error(Errc::invalid_argument, "mpi::submit: this channel is of a joined world, which does not use MPI");
  auto erased = std::make_shared<const std::function<int(void*)>>(
      [call = std::move(call)](void* request) { return call(static_cast<MPI_Request*>(request)); });
  Future<void> done(submit_call(Access::core(comm), channel, {.kind = detail::Kind::mpi_call}, options, erased.get()));
  // What the call has captured is then destroyed on the pool.
  detail::keep_alive_until(detail::state_of(done), std::move(erased));
  return done;
}

}  // namespace towline
