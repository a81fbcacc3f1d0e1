#include "progress/status/snapshot.hpp"

#include <algorithm>

namespace towline {
namespace {

template <class... Values>
std::string packed(Values... values) {
  wire::Writer counter;
  counter(values...);
  std::string bytes(counter.size(), '\0');
  wire::Writer writer(reinterpret_cast<std::byte*>(bytes.data()));
  writer(values...);
  return bytes;
}

/// Returns whether the bytes are those values, and no more.
template <class... Values>
bool unpack(std::string_view bytes, Values&... values) {
  wire::Reader reader(std::as_bytes(std::span(bytes)));
  reader(values...);
  return reader.intact() && reader.rest().empty();
}

bool fits(const Wait& wait, int ranks) {
  const auto is_rank = [&](int rank) { return rank >= 0 && rank < ranks; };
  return (wait.peer == any_source || is_rank(wait.peer)) && std::ranges::all_of(wait.members, is_rank);
}

}  // namespace

std::string in_words(const NearMiss& miss, std::string_view own_channel) {
  std::string text = miss.count == 1 ? "a message" : fmt::format("{} messages", miss.count);
  text += fmt::format(" from world rank {} with tag {}, {}of {} bytes", miss.source, miss.tag,
                      miss.count == 1 ? "" : "the first ", miss.bytes);
  if (!miss.on_other_channel) return text;
  text += ", on channel " + quote(miss.channel_name);
  return miss.channel_name == own_channel ? text + ", which is another of that name: compare their ranks" : text;
}

std::string pack(Snapshot snapshot) { return packed(std::move(snapshot)); }

std::string pack(std::span<const ProcessId> processes, std::vector<Reply> replies) {
  return packed(std::vector(processes.begin(), processes.end()), std::move(replies));
}

Picture picture_of(std::span<const ProcessId> processes, std::span<const Reply> replies) {
  Picture picture{{processes.begin(), processes.end()}, {}, {}};
  picture.processes.resize(replies.size());
  const auto fit = [&](const Wait& wait) { return fits(wait, static_cast<int>(replies.size())); };
  for (const Reply& reply : replies) {
    Snapshot snapshot;
    const bool sound = unpack(reply.snapshot, snapshot) && std::ranges::all_of(snapshot.waits, fit);
    picture.standings.push_back(sound ? Standing::running
                                      : (reply.standing == Standing::silent ? Standing::silent : Standing::unasked));
    picture.snapshots.push_back(sound ? std::move(snapshot) : Snapshot());
  }
  return picture;
}

std::optional<Picture> unpack_picture(std::string_view bytes) {
  std::vector<ProcessId> processes;
  std::vector<Reply> replies;
  if (!unpack(bytes, processes, replies) || replies.empty()) return std::nullopt;
  return picture_of(processes, replies);
}

}  // namespace towline
