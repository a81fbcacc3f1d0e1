#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <towline/comm.hpp>
#include <towline/config.hpp>
#include <towline/detail/export.hpp>

namespace towline {

/// This rank's totals since start-up.
struct Counters {
  std::uint64_t submitted = 0;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t bytes_sent = 0;  ///< Payload only, like `bytes_received`.
  std::uint64_t bytes_received = 0;
  std::uint64_t envelopes_sent = 0;
  std::uint64_t packets_sent = 0;  ///< The writes to MPI, a socket or shared memory that carried those envelopes.
  std::uint64_t chunks_sent = 0;
  std::uint64_t bytes_staged = 0;  ///< Copied between device memory and the host, either way.
  std::uint64_t bytes_held = 0;    ///< Payload that is waiting here for its receive, now.
};

/// An operation that has not finished.
struct Pending {
  std::string channel;
  std::string operation;  ///< The call, as reports show it.
  std::string state;      ///< "gated", "waiting for peer", "moving" or "failing".
  std::chrono::nanoseconds age{};
};

/// How this rank reaches another, or itself.
struct PeerPath {
  bool shared_memory = false;  ///< Otherwise through MPI, or in a joined world by TCP.
  std::string reason;          ///< For people to read.
};

/// Owns the progress thread. Every rank constructs one, together. Every member is safe from any thread.
///
/// It starts MPI with `MPI_THREAD_MULTIPLE` and finalizes it at exit, or uses the MPI that the program has started.
/// `join` makes one that needs no MPI.
class TOWLINE_API Runtime {
 public:
  [[nodiscard]] Runtime() : Runtime(Config{}) {}
  [[nodiscard]] explicit Runtime(const Config& config);
  Runtime(Runtime&& other) noexcept = default;
  Runtime& operator=(Runtime&&) = delete;
  /// Shuts down.
  ~Runtime();

  [[nodiscard]] Comm world() const&;
  [[deprecated("a temporary Runtime shuts down at the end of the statement: name it")]] Comm world() const&& {
    return world();
  }
  /// The settings in force, after the environment's overrides.
  [[nodiscard]] const Config& config() const;
  [[nodiscard]] Counters counters() const;
  /// By world rank.
  [[nodiscard]] std::vector<PeerPath> paths() const;
  /// Oldest first. Empty once shutdown has begun.
  [[nodiscard]] std::vector<Pending> pending() const;
  /// The world ranks that this rank knows to be lost, in order. It is among them if the others have given it up.
  [[nodiscard]] std::vector<int> lost() const;

  /// Fails this rank's unmatched receives with `shutdown`, refuses the sends that it will now never receive, and keeps
  /// serving its own sends and collectives until every rank has left or is lost. In a joined world it waits only until
  /// they have ended, and the other ranks have taken note. Then it waits for running
  /// continuations, so it throws if one calls it. Later receives still get the messages whose sends had succeeded. All
  /// other operations fail with `shutdown`, and later calls of this do nothing.
  void shutdown();

 private:
  friend struct detail::Access;
  explicit Runtime(std::shared_ptr<detail::Core> core) noexcept : core_(std::move(core)) {}

  std::shared_ptr<detail::Core> core_;
};

namespace detail {

/// Makes this rank lost, here and to its peers. Its operations then fail and free their buffers, even if a peer is
/// silent. `cause` is a few words for the errors.
TOWLINE_API void withdraw(const Runtime& runtime, std::string_view cause);

}  // namespace detail

/// Each setting's environment variable, with its value in `config` written as one would type it.
TOWLINE_API std::vector<std::pair<std::string, std::string>> describe(const Config& config);

/// The library's version, such as "0.3.0".
TOWLINE_API std::string_view version() noexcept;

}  // namespace towline
