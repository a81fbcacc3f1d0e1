#include "runtime/startup/core.hpp"

#include <cstdlib>
#include <numeric>

#include "progress/base/hash.hpp"
#include "progress/base/text.hpp"
#include "progress/base/utf8.hpp"
#include "progress/reporting/trace.hpp"
#include "runtime/futures/pool.hpp"
#include "runtime/startup/mpi_bootstrap.hpp"
#include "runtime/startup/process.hpp"
#include "runtime/startup/settings.hpp"

namespace towline::detail {
namespace {

constexpr std::size_t max_name_bytes = 1024;

std::shared_ptr<Channel> world_of(const Bootstrap& bootstrap) {
  auto members = std::make_shared<std::vector<int>>(bootstrap.size);
  std::iota(members->begin(), members->end(), 0);
  return std::make_shared<Channel>(0, "world", std::move(members), bootstrap.rank);
}

Config prepare(const Config& config) {
  Config resolved = resolve(config);
  Trace::prepare(resolved.trace);
  return resolved;
}

Config prepare_for_mpi(const Config& config) {
  try {
    return prepare(config);
  } catch (const Error&) {
    // Open MPI 5's mpirun can hang if one rank exits while the others are still connecting to it.
    if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) process::start_mpi({}, false);
    throw;
  }
}

/// The runtimes that have shut down, and still hold messages.
struct Lingering {
  std::mutex mutex;
  std::vector<std::weak_ptr<Core>> cores;
};
Lingering& lingering() { return of_this_process<Lingering>(); }

/// For handles that are never dropped. It runs after the program's statics are gone: one may have joined a listener,
/// and the log's sink may have used another.
[[gnu::destructor]] void stop_all_lingering() {
  if (in_forked_child() || runs_an_engine()) return;
  const std::lock_guard lock(lingering().mutex);
  for (const auto& each : lingering().cores) {
    const std::shared_ptr<Core> core = each.lock();
    if (!core) continue;
    set_log_sink({});
    core->stop_lingering();
  }
}

}  // namespace

std::shared_ptr<Core> Core::start(const Config& config, std::optional<MPI_Comm> communicator) {
  if (forks_so_far > 0 && process::has_used_mpi()) refuse_forked_child();
  stop_being_forked_child();
  Config resolved = prepare_for_mpi(config);
  process::start_mpi(resolved, !communicator);
  auto bootstrap = std::make_unique<MpiBootstrap>(communicator.value_or(MPI_COMM_WORLD), resolved);
  return make(std::move(resolved), std::move(bootstrap));
}

std::shared_ptr<Core> Core::join(const Config& config,
                                 const std::function<std::unique_ptr<Bootstrap>(const Config&)>& meet) {
  stop_being_forked_child();
  Config resolved = prepare(config);
  resolved.cuda_direct = false;  // It hands device pointers to MPI, and the process may have a world of that kind too.
  process::watch_for_exit();
  std::unique_ptr<Bootstrap> bootstrap = meet(resolved);
  return make(std::move(resolved), std::move(bootstrap));
}

std::shared_ptr<Core> Core::make(Config config, std::unique_ptr<Bootstrap> bootstrap) {
  // A forked child must leave alone the thread, the locks and the GPUs that it has only a picture of.
  std::shared_ptr<Core> core(new Core(std::move(config), std::move(bootstrap)), [](Core* last) {
    if (!last->origin_.inherited()) delete last;
  });
  process::add(core);
  return core;
}

Core::Core(Config config, std::unique_ptr<Bootstrap> bootstrap)
    : joined_(bootstrap->joined),
      config_(std::move(config)),
      log_(bootstrap->rank, config_.log_level),
      bootstrap_(std::move(bootstrap)),
      neighbours_(agreed_bootstrap(), config_, Gpus::has_driver(config_)),
      gpus_(config_, log_, neighbours_.gpu_slots()),
      inbox_(config_.queue_capacity),
      world_(channels_[0] = world_of(*bootstrap_)),
      thread_(config_,
              {.make_transport = std::bind_front(&Bootstrap::make_transport, bootstrap_.get()),
               .rank = world_->rank,
               .joined = joined_,
               .hosts = neighbours_.hosts(),
               .processes = neighbours_.processes(),
               .node = neighbours_.node(),
               .oversubscribed = neighbours_.oversubscribed()},
              inbox_, closed_, log_) {
  if (config_.status) {
    status_.emplace(StatusAddress{neighbours_.job(), world_->size(), world_->rank}, neighbours_.processes(),
                    thread_.desk(), log_);
  }
  for (const std::string& warning : unknown_variables()) log_.write(LogLevel::warning, warning);
  log_.write(LogLevel::info, fmt::format("Towline {} started, one of {} ranks", version(), world_->size()));
  if (config_.log_level <= LogLevel::info) log_.write(LogLevel::info, "paths: " + neighbours_.summary());
}

Bootstrap& Core::agreed_bootstrap() {
  compare_settings(*bootstrap_, config_);
  return *bootstrap_;
}

std::shared_ptr<Channel> Core::open_channel(const Channel& parent, std::string_view name, std::string_view title,
                                            std::shared_ptr<const std::vector<int>> members, int rank) {
  origin_.require_own();
  if (name.size() > max_name_bytes) {
    throw Error(Errc::limit,
                fmt::format("the channel name has {} bytes, and the limit is {}", name.size(), max_name_bytes));
  }
  std::uint64_t id = parent.id;
  for (const char letter : name) id = mix(id, static_cast<unsigned char>(letter));
  id = mix(id, name.size() + 256);
  if (members != parent.members && *members != *parent.members) id = mix_all(id, *members);

  if (const std::shared_lock lock(channels_mutex_); channels_.contains(id)) return channels_.at(id);
  // Names are only for reports, and must fit in one, so a long path keeps its end.
  std::string path = parent.name + "/" + std::string(title);
  if (path.size() > max_name_bytes + 100) path = "..." + std::string(tail_of(path, max_name_bytes + 1));
  const std::lock_guard lock(channels_mutex_);
  if (channels_.contains(id)) return channels_.at(id);
  if (closed_.find(id)) {
    auto dead = std::make_shared<Channel>(id, std::move(path), std::move(members), rank);
    dead->closed = true;
    dead->reopened = true;
    return dead;
  }
  if (channels_.size() > config_.max_channels) {
    throw Error(
        Errc::limit,
        fmt::format("cannot open channel {}: TOWLINE_MAX_CHANNELS is {}, and channels last until they are closed",
                    quote(path), config_.max_channels));
  }
  return channels_[id] = {new Channel(id, std::move(path), std::move(members), rank),
                          [this](Channel* last) { release(last); }};
}

void Core::close_channel(Channel& channel) {
  origin_.require_own();
  {
    const std::lock_guard lock(channels_mutex_);
    if (channel.closed.exchange(true)) return;
    closed_.set(channel.id, no_sequence);
    channels_.erase(channel.id);
  }
  tell(Kind::close, channel);
}

/// An open channel is released only with the runtime. Requests may still refer to a closed one, so it follows them
/// through the inbox.
void Core::release(Channel* channel) {
  if (!channel->closed) return delete channel;
  if (origin_.inherited() || tell(Kind::forget, *channel)) return;
  const std::lock_guard lock(channels_mutex_);
  closed_late_.emplace_back(channel);
}

bool Core::tell(Kind kind, Channel& channel, std::string_view text) {
  Request* request = Request::make(kind);
  const Reference future(request);
  request->channel = &channel;
  request->text = text;
  if (inbox_.push(*request)) return true;
  request->release();
  return false;
}

bool Core::inspect(const std::function<void(const EngineStatus&)>& look) {
  origin_.require_own();
  if (runs_an_engine()) throw Error(Errc::invalid_argument, "code on the progress thread cannot inspect a runtime");
  Request* request = Request::make(Kind::inspect);
  static_cast<Command*>(request)->look = &look;
  const Reference future(request);
  if (inbox_.push(*request)) return future->wait(never);
  request->release();
  return false;
}

void Core::set_abort_at_shutdown(Channel& channel, bool aborts) {
  const std::lock_guard lock(channels_mutex_);
  if (aborts) {
    aborted_at_shutdown_.insert(&channel);
  } else {
    aborted_at_shutdown_.erase(&channel);
  }
}

void Core::close() {
  const std::lock_guard lock(channels_mutex_);
  for (Channel* channel : aborted_at_shutdown_) tell(Kind::abort, *channel, "it has shut down");
  inbox_.close();
}

void Core::stop_lingering() {
  if (!lingers_.exchange(false)) return;
  thread_.stop();
  pool::drain(std::chrono::seconds(1));  // For the warning to reach the log's sink.
}

void Core::note_destruction() {
  if (std::uncaught_exceptions() <= exceptions_at_start_ || inbox_.closed()) return;
  thread_.set_exit(Exit::unwinding);
  log_.write(LogLevel::warning, fmt::format("an exception is unwinding through the Runtime, which shuts down{}",
                                            joined_ || world_->size() == 1
                                                ? ""
                                                : ", and waits for every other rank before the exception goes on"));
}

void Core::shutdown() {
  if (abandoned_) return;
  std::unique_lock lock(shutdown_mutex_);
  if (!bootstrap_) return;
  close();
  if (thread_.wait_for_shutdown()) {
    lingers_ = true;
    const std::lock_guard registering(lingering().mutex);
    std::erase_if(lingering().cores, [](const auto& each) { return each.expired(); });
    lingering().cores.push_back(weak_from_this());
  }
  status_.reset();
  neighbours_.unmap();
  if (!thread_.last_status().lost.empty()) bootstrap_->note_lost_rank();
  bootstrap_.reset();
  lock.unlock();

  // Continuations often refer to what the caller is about to destroy. With another runtime alive, some may be its own.
  if (!process::remove(*this) || pool::drain(config_.report_after)) return;
  log_.write(LogLevel::warning,
             "shutdown has waited " + seconds(config_.report_after) + " for a continuation to return");
  if (!pool::drain(config_.timeout)) log_.write(LogLevel::error, "shutdown gave up waiting for a continuation");
}

}  // namespace towline::detail
