#pragma once

#include <memory>
#include <unordered_map>

#include "progress/base/context.hpp"
#include "progress/request/request.hpp"
#include "progress/schedules/schedule.hpp"
#include "progress/transport/shm/slots.hpp"

namespace towline {

/// Plans the collectives' schedules, and keeps them, since a trainer makes the same calls in every step.
class ScheduleCache {
 public:
  ScheduleCache(Context& context, const shm::Slots& slots) : context_(context), slots_(slots) {}

  std::shared_ptr<const Schedule> schedule_for(const CollectiveRequest& request);

 private:
  using Members = std::shared_ptr<const std::vector<int>>;

  /// With the counts of a `_v` form, it is all that a schedule depends on within one engine.
  struct Call {
    bool operator==(const Call&) const = default;

    const std::vector<int>* members = nullptr;  ///< Most channels share theirs.
    std::size_t count = 0;
    std::size_t element_bytes = 0;
    int root = 0;
    Kind kind{};
    bool short_floats = false;
    bool out_of_place = false;
  };
  struct Entry {
    Call call;
    std::pmr::vector<std::size_t> counts;
    Members::weak_type members;
    std::shared_ptr<const Schedule> schedule;
    std::size_t bytes = 0;
  };

  void prune();
  const Placement* placement_of(const Channel& channel);
  Schedule plan_anew(const Call& call, const CollectiveRequest& request);

  Context& context_;
  const shm::Slots& slots_;
  std::pmr::unordered_map<std::uint64_t, Entry> entries_{&context_.memory};  ///< By a hash of the call and its counts.
  std::size_t bytes_ = 0;
  std::size_t prune_at_ = 0;  ///< A number of entries.
  Members placed_;            ///< Those of the last schedule.
  std::optional<Placement> placement_;
};

}  // namespace towline
