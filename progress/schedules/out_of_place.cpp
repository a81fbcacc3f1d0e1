// Every algorithm in place has a twin that reads `in` wherever it would read a part of `out` that it has not written.
// Both send the same messages and add in the same order, and the twin copies only what no step can take from `in`.

#include <boost/icl/interval_set.hpp>

#include "progress/schedules/planner.hpp"

namespace towline::schedules {

void take_out_of_place(Schedule& schedule, std::size_t count, int rank) {
  using Range = boost::icl::right_open_interval<std::size_t>;
  using Ranges = boost::icl::interval_set<std::size_t, std::less, Range>;
  Ranges unwritten(Range(0, count));
  Ranges copied;
  for (Step& step : schedule.steps) {
    ++step.round;
    if (step.count == 0) continue;
    // The steps of a round do not conflict, so their order within it does not matter.
    if (step.action != Step::Action::receive && step.from.area == Area::out) {
      const Range read(step.from.offset, step.from.offset + step.count);
      if (contains(unwritten, read)) {
        step.from.area = Area::in;
      } else {
        copied += unwritten & read;
      }
    }
    if (step.action != Step::Action::send && step.to.area == Area::out)
      unwritten -= Range(step.to.offset, step.to.offset + step.count);
  }

  std::vector<Step> copies;
  for (const Range& range : copied + unwritten) {
    copies.push_back({.action = Step::Action::copy,
                      .peer = rank,
                      .count = length(range),
                      .from = in + range.lower(),
                      .to = out + range.lower()});
  }
  schedule.steps.insert(schedule.steps.begin(), copies.begin(), copies.end());
}

}  // namespace towline::schedules
