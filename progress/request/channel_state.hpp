#pragma once

#include <algorithm>
#include <limits>
#include <optional>
#include <set>

#include "progress/request/request.hpp"

namespace towline {

/// The receives of one pattern, and the messages that fit it, oldest first.
struct Bucket {
  /// A bucket's place behind another, whose receive has the older claim on its first message.
  struct Blocked {
    Hook hook;
    Bucket* bucket = nullptr;
    std::uint64_t serial = 0;  ///< Of its first receive.
  };

  List<MessageRequest, &MessageRequest::post_hook> posted;
  Links unexpected;
  Hook hook;  ///< Among those that may have a pair to make.
  Blocked place;
  List<Blocked, &Blocked::hook> blocked;
};

inline constexpr std::uint64_t no_sequence = std::numeric_limits<std::uint64_t>::max();

/// Addresses from `begin` up to `end`. It starts empty.
struct Extent {
  [[nodiscard]] bool empty() const { return begin >= end; }
  [[nodiscard]] bool meets(Extent other) const { return begin < other.end && other.begin < end; }
  void cover(Extent other) { *this = {std::min(begin, other.begin), std::max(end, other.end)}; }

  std::uintptr_t begin = std::numeric_limits<std::uintptr_t>::max();
  std::uintptr_t end = 0;
};

/// What operations only read, and what they write.
struct Footprint {
  [[nodiscard]] bool conflicts(const Footprint& other) const {
    return writes.meets(other.writes) || writes.meets(other.reads) || reads.meets(other.writes);
  }

  Extent reads;
  Extent writes;
};

struct BufferIndex;

/// `Matcher`'s part of a channel.
struct Matching {
  Bucket everything;          ///< For any source and any tag.
  std::uint64_t matches = 0;  ///< How often a receive has been given a message.
  std::uint8_t patterns = 0;  ///< A bit for each use of wildcards that a receive here has made.
};

/// How far a channel's collectives have come, in sequence numbers. `Collectives` and `Agreement` write it.
struct Sequencing {
  std::uint64_t submitted = 0;
  std::uint64_t succeeded = 0;        ///< They succeed in order.
  std::uint64_t heard_until = 0;      ///< No message has come for this one or a later one.
  std::uint64_t committed_until = 0;  ///< Some rank has finished those before this one.
  std::uint64_t told_succeeded = 0;   ///< What this rank's `Close` said.
  std::uint32_t live = 0;             ///< Those that are pending, refused ones included.
  int open_votes = 0;                 ///< Until each has its decision, only the committed ones may succeed.
};

/// `Overlaps`' part: the buffers of what is pending.
struct BufferUse {
  std::uint64_t messages_indexed_until = 0;  ///< A serial number.
  std::uint64_t indexed_until = 0;           ///< A sequence number.
  std::shared_ptr<BufferIndex> index;        ///< Of the collectives before that one.
  Footprint unindexed;                       ///< Covers the rest.
};

/// `Failures`' part.
struct ChannelFailure {
  std::uint64_t from = no_sequence;  ///< The first collective that has failed.
  std::unique_ptr<Failure> verdict;  ///< Why, once the ranks have agreed on it.
  /// On the rank that picks the verdict: the least `from` that a proposer was told to pass on.
  std::uint64_t told_from = no_sequence;
  std::unique_ptr<Failure> inherited;  ///< What a rank that has parted had picked.
};

/// The world ranks that will do no more on a channel.
struct Absences {
  std::optional<int> lost_member;  ///< It fails all the collectives, but only those messages that need it.
  std::size_t losses_seen = 0;
  std::vector<int> closers;
  std::size_t leavers_asked = 0;
  std::set<int> counted;  ///< The leavers that have given their count.
  std::size_t partings_seen = 0;
  std::uint64_t first_missing = no_sequence;  ///< The first collective that a closer or a leaver never submitted.
  int missing_peer = 0;
};

/// `PointToPoint`'s part, which is only for reports.
struct Naming {
  std::vector<bool> told;    ///< By rank in the channel: whether this rank has sent it the channel's name.
  std::string senders_name;  ///< What a sender calls the channel, unless this rank had used it by then.
};

/// The engine's record of a channel. Messages can come before this rank has opened the channel.
struct ChannelState {
  enum class Use : std::uint8_t { open, closing, closed };

  [[nodiscard]] bool is_closed_by(int peer) const { return std::ranges::count(absences.closers, peer) > 0; }
  [[nodiscard]] const std::string& name() const { return opened != nullptr ? opened->name : naming.senders_name; }
  /// Whether the collective has failed, or will as soon as it is submitted.
  [[nodiscard]] bool dooms(std::uint64_t sequence) const { return sequence >= failure.from || absences.lost_member; }

  std::uint64_t id = 0;
  Channel* opened = nullptr;       ///< Null until this rank submits on it.
  std::unique_ptr<Channel> owned;  ///< The same, once the program has no handle left.
  Use use = Use::open;
  int disputes = 0;  ///< This rank's open proposals and votes. It closes only when there are none.
  Hook hook;         ///< Among those that may be ready to close, or to be forgotten.
  List<Request, &Request::live_hook> live;

  Matching matching;
  Sequencing collectives;
  BufferUse buffers;
  ChannelFailure failure;
  Absences absences;
  Naming naming;
};

}  // namespace towline
