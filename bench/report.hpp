#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

/// One figure from each round. It is empty for a contender that was left out.
using Series = std::vector<double>;

double median(Series series);

/// `function` of each round's pair of figures.
template <class F>
Series combine(const Series& first, const Series& second, F function) {
  Series result;
  for (std::size_t i = 0; i < first.size() && i < second.size(); ++i) result.push_back(function(first[i], second[i]));
  return result;
}

inline Series ratio(const Series& above, const Series& below) {
  return combine(above, below, [](double a, double b) { return a / b; });
}

inline Series scaled(Series series, double factor) {
  for (double& value : series) value *= factor;
  return series;
}

enum class Unit : std::uint8_t { seconds, per_second, bytes, share, ratio, count };

struct Row {
  std::size_t x = 0;  ///< The size or count that the table sweeps.
  std::string what;
  Series series;
  Unit unit = Unit::seconds;
  std::optional<std::uint64_t> wrong{};  ///< Values that arrived wrong, on the one row that counts them.
  Series towline{};                      ///< Towline's figures for the same job, if this row is a baseline.
  double bus_bytes = 0;                  ///< What the bus bandwidth divides by the time, or 0 for none.
};

/// Rank 0's tables and CSV. Every rank makes the same calls.
class Report {
 public:
  /// With an empty `csv`, the CSV takes the tables' place on standard output.
  Report(const Job& job, const std::optional<std::string>& csv);

  /// Starts a table whose rows sweep `parameter`.
  void table(const std::string& benchmark, const std::string& parameter, const std::string& description);
  void add(const Row& row);
  void note(const std::string& text) const;

  [[nodiscard]] std::uint64_t wrong() const { return wrong_; }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  void open_csv(const std::string& path, bool writes);

  int ranks_;
  std::unique_ptr<std::FILE, Close> file_;
  std::FILE* tables_ = nullptr;
  std::FILE* notes_ = nullptr;
  std::FILE* csv_ = nullptr;
  std::string benchmark_;
  std::string parameter_;
  std::uint64_t wrong_ = 0;
};

}  // namespace bench
