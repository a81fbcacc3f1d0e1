#pragma once

#include <optional>
#include <set>

#include "world.hpp"

namespace towline::simulation {

/// What a buffer holds while no operation may use it.
inline constexpr std::uint32_t poison = 0xdeadbeef;

/// One rank's call, with what came of it.
struct Operation {
  int item = 0;  ///< Shared by the calls that belong together.
  int channel = 0;
  int member = 0;  ///< The caller's rank in the channel.
  Kind kind = Kind::barrier;
  int rank = 0;
  int tag = 0;
  Op op = Op::sum;
  std::vector<std::int64_t> in_counts;
  std::vector<std::int64_t> out_counts;
  std::size_t in_count = 0;
  std::size_t out_count = 0;
  std::string label;
  Time timeout = never;
  bool aimed = false;     ///< Its partners come just as it gives up.
  bool may_fail = false;  ///< A fault was planted that can reach it.
  bool must_fail = false;
  detail::Form form = detail::Form::usual;
  bool twice = false;  ///< An all-reduce that is submitted twice on one buffer, with no wait in between.

  [[nodiscard]] bool failed_with(Errc code) const { return failure && failure->code == code; }
  /// Whether its error began with another operation: one that it follows, or a collective that failed its channel.
  [[nodiscard]] bool error_was_passed_on() const {
    return failure && (failure->text.find("its collective") != std::string::npos ||
                       failure->text.find("it follows a future") != std::string::npos);
  }

  /// What the caller's data holds at `index`.
  [[nodiscard]] std::uint32_t input(int caller, std::size_t index) const {
    return static_cast<std::uint32_t>(mix(mix(item, caller), index));
  }

  std::vector<std::uint32_t> in;
  std::vector<std::uint32_t> out;
  detail::Reference future;
  std::vector<std::shared_ptr<detail::Watch>> earlier;  ///< The operations that it waits for.
  bool submitted = false;
  bool collected = false;
  bool cancelled = false;
  bool hurried = false;  ///< An exception unwound past its future, or something that may time out waits for it.
  std::optional<Failure> failure;
  Status status;
  std::vector<std::uint32_t> result;
};

/// What goes wrong in a run. Any number of them may.
struct Faults {
  bool mismatch = false;
  bool skip = false;
  bool cancel = false;
  bool stray_receives = false;  ///< Too short, or with wildcards that take other receives' messages.
  bool timeout = false;
  bool gpu = false;  ///< Or a promise that fails.
  bool early_shutdown = false;
  bool freeze = false;  ///< A rank pauses, or its packets are held up.
  bool slow_link = false;
  bool halt = false;    ///< A rank pauses for long enough to be lost.
  bool unwind = false;  ///< An exception destroys a future.
  bool abort = false;
  bool close = false;
  // Only in a joined world.
  bool death = false;
  bool broken_link = false;  ///< The hosts are partitioned, or a connection is reset.

  [[nodiscard]] bool unpredictable() const {
    return skip || timeout || gpu || early_shutdown || freeze || slow_link || halt || unwind || abort || close ||
           death || broken_link;
  }
};

/// A random job: its settings, its channels, and each rank's calls in order.
struct Program {
  explicit Program(std::uint64_t seed);
  /// Runs it to the end of shutdown, and fills in what came of each call.
  void run(LogLevel log_level);

  /// Whether either rank has stopped listening to the other.
  [[nodiscard]] bool parted(int one, int other) const {
    return one != other && (lost[one].contains(one) || lost[one].contains(other) || lost[other].contains(one) ||
                            lost[other].contains(other));
  }

  Random random;
  int size = 2;
  Config config;
  bool joined = false;
  Faults faults;
  std::vector<std::shared_ptr<const std::vector<int>>> channels;
  std::vector<std::deque<Operation>> operations;  ///< By world rank.
  std::map<int, Time> race_at;                    ///< When the first caller of an aimed item gives up.

  // What else came of it.
  std::set<std::pair<int, int>> closed;  ///< World ranks, with a channel that they closed.
  std::vector<std::size_t> untaken;      ///< By world rank.
  std::vector<std::set<int>> lost;       ///< What each world rank knew at its end.
  Time delays{};                         ///< All the pauses together, and the longest time on a link.
  bool copy_failed = false;              ///< A GPU did, in mid-transfer.

 private:
  void add_collective(int item, int channel, bool& broken);
  void add_message(int item, int channel);
};

/// Has some of the world's ranks die, or its links fail, at moments up to `horizon`.
void plant_breakages(World& world, const Faults& faults, Time horizon);

/// Checks the results against a simple model.
void check(const Program& program);

}  // namespace towline::simulation
