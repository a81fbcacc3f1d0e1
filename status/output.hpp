#pragma once

#include "progress/base/json.hpp"
#include "progress/status/diagnosis.hpp"
#include "progress/status/stragglers.hpp"

namespace towline::status {

/// What towline-status prints for one job. The picture must outlive the report.
class Report {
 public:
  Report(const Picture& picture, Time late);

  /// Whether a rank is frozen, or something has waited that long for more than its data.
  [[nodiscard]] bool stuck() const;
  /// The text fits a screen, whatever the job's size.
  [[nodiscard]] std::string as_text() const;
  [[nodiscard]] Json as_json() const;

 private:
  [[nodiscard]] std::vector<int> ranks_that_are(Standing standing) const;
  /// For how long nothing has moved, if that is long enough to count, and every rank has a listener and nothing else.
  [[nodiscard]] std::optional<Time> all_listen_for() const;
  [[nodiscard]] std::string listening_lines(Time quiet) const;
  [[nodiscard]] std::string first_line() const;

  const Picture& picture_;
  Time late_;
  std::vector<Finding> findings_;
  std::vector<Stragglers> stragglers_;
  std::map<std::pair<std::string, std::string>, std::vector<int>> failed_;  ///< Ranks, by channel and report.
};

}  // namespace towline::status
