#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include <towline/comm.hpp>

#include "hazards.hpp"
#include "interpreter.hpp"
#include "place.hpp"
#include "world.hpp"

namespace towline::pytorch {

/// A process group's channels, and how it ended on this rank. Its operations share it, since they may outlive the
/// `Backend`. Every member is safe from any thread.
class Group {
 public:
  /// `comm` is the channel of `world` that lies at `place`.
  Group(std::shared_ptr<World> world, Comm comm, Place place)
      : comm_(std::move(comm)), place_(std::move(place)), world_(std::move(world)), claim_(world_->claim()) {}
  /// One that has yet to get its peers from `reconfigure`, and refuses every call.
  explicit Group(Place place) : place_(std::move(place)), ending_(Ending::unconfigured) {}
  /// Opens the channel at `place`, which reports call `title`.
  static std::shared_ptr<Group> open(const std::shared_ptr<World>& world, Place place, const std::string& title);

  /// Whether this process has it from the one that forked it.
  [[nodiscard]] bool inherited() const { return origin_.inherited(); }
  /// For a new group to share. It throws if this one has let go of it.
  [[nodiscard]] std::shared_ptr<World> world();
  /// Lets go of the world. Later calls return nulls.
  [[nodiscard]] std::pair<std::shared_ptr<World>, World::Claim> take_world();

  [[nodiscard]] const Comm& comm() const { return comm_; }
  [[nodiscard]] const Place& place() const { return place_; }
  [[nodiscard]] Hazards& hazards() { return hazards_; }
  /// A name for a channel under this one. A closed name stays closed, so the nth for a purpose meets the peers' nth.
  [[nodiscard]] std::string next_name(const std::string& kind, const std::string& purpose);
  /// The channel for the entries of sparse tensors. It closes once the group has ended and no operation holds it.
  [[nodiscard]] std::shared_ptr<const Comm> sparse_channel();
  /// The tag of the next sparse call's entries. A call that waits for its tensor sends them after later calls have.
  [[nodiscard]] int next_sparse_tag() { return static_cast<int>(sparse_calls_++ & 0x7fffffffU); }

  void destroy() { end(Ending::destroyed); }
  /// If no other group needs the world, its operations end soon whatever the peers do. Call it without the GIL.
  void abort();
  /// What calls raise once it has ended, or in a forked child. Otherwise null.
  [[nodiscard]] std::exception_ptr refusal() const;
  /// An operation's error as the program sees it.
  [[nodiscard]] std::exception_ptr translate(const Error& error, bool receive) const;

  /// The first counts.
  void note_failure(Errc code);
  /// What has made the group unusable, other than its destruction on this rank.
  [[nodiscard]] std::optional<Errc> failure();

  /// torch's flight recorder writes its dump from such a hook.
  void add_failure_hook(std::int64_t id, std::function<void()> hook);
  void remove_failure_hook(std::int64_t id);
  void copy_failure_hooks_to(Group& successor);
  /// Call it without the GIL.
  void run_failure_hooks();

 private:
  enum class Ending : std::uint8_t { none, destroyed, aborted, unconfigured };
  void end(Ending ending);

  interpreter::Origin origin_;
  Comm comm_;
  Place place_;
  std::atomic<Ending> ending_{Ending::none};    ///< Publishes nothing.
  std::atomic<std::uint32_t> sparse_calls_{0};  ///< Publishes nothing.
  Hazards hazards_;

  std::mutex mutex_;                                     ///< Guards the rest.
  std::unordered_map<std::size_t, std::uint64_t> uses_;  ///< By the hash of a kind and a purpose.
  std::shared_ptr<World> world_;
  World::Claim claim_;  ///< Until it is aborted.
  std::shared_ptr<const Comm> sparse_;
  std::optional<Errc> failure_;
  std::map<std::int64_t, std::function<void()>> failure_hooks_;
};

}  // namespace towline::pytorch
