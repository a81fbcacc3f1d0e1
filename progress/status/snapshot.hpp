#pragma once

// What the ranks say of themselves when they are surveyed, and how that travels.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "progress/base/process_id.hpp"
#include "progress/base/time.hpp"
#include "progress/status/standing.hpp"

namespace towline {

/// Messages that a rank holds, and that one of its receives does not match.
struct NearMiss {
  void fields(auto& visit) { visit(source, tag, count, bytes, on_other_channel, channel_name); }

  int source = 0;  ///< A world rank.
  int tag = 0;
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;  ///< Of the oldest.
  bool on_other_channel = false;
  std::string channel_name{};
};

/// Such as "a message from world rank 1 with tag 7, of 16 bytes". `own_channel` is the name of the receive's.
std::string in_words(const NearMiss& miss, std::string_view own_channel);

/// A pending operation, or with the kind `close`, a shutdown. Ranks are those of the world.
struct Wait {
  void fields(auto& visit) {
    visit(kind, standing, matched, awaited, peer, tag, channel, sequence, waited, channel_name, call, members, subgroup,
          near_misses);
  }

  Kind kind = Kind::close;
  Standing standing = Standing::running;  ///< Of its own rank.
  bool matched = false;                   ///< A message whose other end is known to have been submitted.
  bool awaited = true;                    ///< Otherwise its program may just be computing beside it.
  int peer = any_source;
  int tag = 0;
  std::uint64_t channel = 0;
  std::uint64_t sequence = 0;
  Time waited{};
  std::string channel_name{};
  std::string call{};
  std::vector<int> members{};  ///< Of a collective, unless they are all the ranks.
  std::string subgroup{};      ///< As from `list_of_ranks`.
  std::vector<NearMiss> near_misses{};
};

struct ChannelCount {
  std::uint64_t channel;
  std::uint64_t submitted;  ///< Collectives.
  void fields(auto& visit) { visit(channel, submitted); }
};

struct FailedChannel {
  void fields(auto& visit) { visit(name, report); }

  std::string name;
  std::string report;
};

/// A rank's time in one collective that has no root. Those end at about the same moment on all their ranks, so the
/// last to come has the shortest, and no clocks need to agree.
struct Stay {
  std::uint64_t collective = 0;  ///< A hash of its channel and its number.
  std::uint32_t microseconds = 0;
  std::uint32_t ranks = 0;
  void fields(auto& visit) { visit(collective, microseconds, ranks); }
};

struct Rates {
  double operations = 0;
  double bytes_sent = 0;
  double bytes_received = 0;
  void fields(auto& visit) { visit(operations, bytes_sent, bytes_received); }
};

struct Snapshot {
  void fields(auto& visit) {
    visit(leaving, unwinding, partial, pending, quiet, rates, waits, listeners, counts, failed, stays);
  }

  bool leaving = false;
  bool unwinding = false;  ///< It leaves because of an exception.
  bool partial = false;    ///< It has more waits than it lists.
  std::uint64_t pending = 0;
  Time quiet{};                 ///< Since an operation last began or ended, or data moved.
  Rates rates;                  ///< In a second.
  std::vector<Wait> waits;      ///< The oldest, in order, with one collective for each channel, and no idle listener.
  std::vector<Wait> listeners;  ///< A few of the idle ones.
  std::vector<ChannelCount> counts;
  std::vector<FailedChannel> failed;
  std::vector<Stay> stays;
};

/// One rank's answer to a survey.
struct Reply {
  void fields(auto& visit) { visit(standing, snapshot); }

  Standing standing = Standing::silent;  ///< `running` if it answered in full, or else `unasked` if it was heard from.
  std::string snapshot{};                ///< Packed.
};

/// The answers of a whole job, by rank.
struct Picture {
  std::vector<ProcessId> processes;
  std::vector<Standing> standings;
  std::vector<Snapshot> snapshots;  ///< Empty ones for the ranks that gave none.
};

std::string pack(Snapshot snapshot);
std::string pack(std::span<const ProcessId> processes, std::vector<Reply> replies);

Picture picture_of(std::span<const ProcessId> processes, std::span<const Reply> replies);
/// Nothing, if the bytes are not a whole job's.
std::optional<Picture> unpack_picture(std::string_view bytes);

}  // namespace towline
