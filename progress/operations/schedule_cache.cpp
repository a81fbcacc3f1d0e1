#include "progress/operations/schedule_cache.hpp"

#include "progress/base/hash.hpp"

namespace towline {

/// A round of an all-reduce touches four pieces of this size and their slots, which is about a second-level cache.
constexpr std::size_t cached_bytes = 256 << 10;

/// Beyond this, the cache starts again. A schedule that would take much of it moves so much data that it is not kept.
constexpr std::size_t most_schedule_bytes = 2 << 20;

std::shared_ptr<const Schedule> ScheduleCache::schedule_for(const CollectiveRequest& request) {
  const Signature& signature = request.signature;
  const Call call{.members = request.channel->members.get(),
                  .count = request.count,
                  .element_bytes = request.element_bytes,
                  .root = signature.rank,
                  .kind = signature.kind,
                  .short_floats = reduces(signature.kind) && rounds_to_short(signature.type, signature.op),
                  .out_of_place = request.out_of_place};
  const std::uint64_t small_fields = std::uint64_t{static_cast<std::uint32_t>(call.root)} << 32 |
                                     call.element_bytes << 16 | static_cast<std::uint64_t>(call.kind) << 8 |
                                     std::uint64_t{call.out_of_place} << 1 | std::uint64_t{call.short_floats};
  std::uint64_t hash = mix(reinterpret_cast<std::uintptr_t>(call.members) ^ small_fields, call.count);
  if (!request.counts.empty()) hash = mix_all(hash, request.counts);

  const auto found = entries_.find(hash);
  if (found != entries_.end()) {
    const Entry& entry = found->second;
    // Other members may have the address of those that are gone.
    const bool same =
        entry.call == call && !entry.members.expired() && std::ranges::equal(entry.counts, request.counts);
    if (same) return entry.schedule;
  }

  auto schedule = std::allocate_shared<const Schedule>(context_.allocator(), plan_anew(call, request));
  const std::size_t bytes = sizeof(Entry) + sizeof(Schedule) + schedule->steps.capacity() * sizeof(Step) +
                            request.counts.size() * sizeof(std::size_t);
  if (bytes > most_schedule_bytes / 8) return schedule;
  if (entries_.size() >= prune_at_) prune();
  bytes_ += bytes;
  if (bytes_ > most_schedule_bytes) {
    entries_.clear();
    prune_at_ = 0;
    bytes_ = bytes;
  }
  entries_.insert_or_assign(hash, Entry{.call = call,
                                        .counts = {request.counts.begin(), request.counts.end(), &context_.memory},
                                        .members = request.channel->members,
                                        .schedule = schedule,
                                        .bytes = bytes});
  return schedule;
}

/// Drops the schedules of channels that are gone.
void ScheduleCache::prune() {
  std::erase_if(entries_, [](const auto& each) { return each.second.members.expired(); });
  bytes_ = 0;
  for (const auto& [hash, entry] : entries_) bytes_ += entry.bytes;
  prune_at_ = 2 * entries_.size() + 16;
}

const Placement* ScheduleCache::placement_of(const Channel& channel) {
  if (!context_.config.node_aware || context_.hosts.empty()) return nullptr;
  if (!placement_ || placed_ != channel.members) {
    placed_ = channel.members;
    std::vector<int> hosts = *placed_;
    for (int& rank : hosts) rank = context_.hosts[rank];
    placement_.emplace(hosts);
  }
  return &*placement_;
}

Schedule ScheduleCache::plan_anew(const Call& call, const CollectiveRequest& request) {
  const Channel& channel = *request.channel;
  const Config& config = context_.config;
  Shape shape{.kind = call.kind,
              .rank = channel.rank,
              .size = channel.size(),
              .root = call.root,
              .count = call.count,
              .small_count = config.small_collective_bytes / call.element_bytes,
              .chunk_count = config.chunk_bytes / call.element_bytes,
              .placement = placement_of(channel),
              .short_floats = call.short_floats,
              .out_of_place = call.out_of_place};
  // Short rounds would stall a link, or a GPU's copies.
  const auto local = [&](int member) { return slots_.is_cpu_neighbour(member); };
  if (shape.count > shape.small_count && std::ranges::all_of(*channel.members, local))
    shape.cached_count = std::min(cached_bytes, config.chunk_bytes) / call.element_bytes;
  if (!request.counts.empty()) {
    shape.in_counts = std::span(request.counts).first(channel.size());
    shape.out_counts = std::span(request.counts).last(channel.size());
  }
  return plan(shape, &context_.memory);
}

}  // namespace towline
