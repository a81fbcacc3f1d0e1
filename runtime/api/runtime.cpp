#include <towline/mpi.hpp>

#include "runtime/futures/pool.hpp"
#include "runtime/startup/core.hpp"
#include "runtime/startup/process.hpp"

namespace towline {
namespace {

detail::Core& checked(const std::shared_ptr<detail::Core>& core) {
  if (!core) throw Error(Errc::invalid_argument, "this Runtime was moved from");
  return *core;
}

}  // namespace

Runtime::Runtime(const Config& config) : core_(detail::Core::start(config, std::nullopt)) {}

Runtime mpi::start(MPI_Comm communicator, const Config& config) {
  if (communicator == MPI_COMM_NULL)
    throw Error(Errc::invalid_argument, "mpi::start: the communicator is MPI_COMM_NULL");
  return detail::Access::runtime(detail::Core::start(config, communicator));
}

Runtime::~Runtime() {
  if (!core_ || core_->origin().inherited()) return;
  core_->note_destruction();
  core_->shutdown();
}

Comm Runtime::world() const& {
  process::watch_for_failing_exit();
  return detail::Access::comm(core_, checked(core_).world());
}

const Config& Runtime::config() const { return checked(core_).config(); }

Counters Runtime::counters() const {
  Counters counters;
  return checked(core_).inspect([&](const EngineStatus& engine) { counters = engine.context.counters; })
             ? counters
             : core_->last_status().counters;
}

std::vector<PeerPath> Runtime::paths() const { return checked(core_).neighbours().paths(); }

std::vector<Pending> Runtime::pending() const {
  std::vector<Pending> list;
  checked(core_).inspect([&](const EngineStatus& engine) { list = engine.list_pending(); });
  return list;
}

std::vector<int> Runtime::lost() const {
  std::vector<int> ranks;
  const bool running = checked(core_).inspect([&](const EngineStatus& engine) { ranks = engine.list_lost(); });
  return running ? ranks : core_->last_status().lost;
}

void detail::withdraw(const Runtime& runtime, std::string_view cause) {
  const Comm world = runtime.world();
  Access::core(world).origin().require_own();
  Access::core(world).tell(Kind::withdraw, Access::channel(world), cause);
}

void Runtime::shutdown() {
  if (core_) core_->origin().require_own();
  if (pool::on_pool_thread() || runs_an_engine()) {
    throw Error(Errc::invalid_argument, "shutdown cannot be called from a continuation, since it waits for them");
  }
  if (core_) core_->shutdown();
}

std::string_view version() noexcept { return TOWLINE_VERSION; }

}  // namespace towline
