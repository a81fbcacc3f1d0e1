#include "report.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>
#include <system_error>

#include <towline/runtime.hpp>

#include "shortest_sleep.hpp"

namespace bench {
namespace {

constexpr const char* columns = "%9s  %-46s %10s %10s %10s %9s %9s %6s\n";
constexpr std::array unit_names{"s", "1/s", "B", "share", "ratio", "count"};

std::string print(const char* format, double value) {
  std::array<char, 64> text{};
  std::snprintf(text.data(), text.size(), format, value);
  return text.data();
}

std::string three_digits(double value) {
  const double size = std::abs(value);
  return print(size >= 100 ? "%.0f" : size >= 10 ? "%.1f" : "%.2f", value);
}

std::string with_prefix(double value, double step, const std::array<const char*, 4>& names) {
  std::size_t power = 0;
  for (; std::abs(value) >= step && power + 1 < names.size(); ++power) value /= step;
  return three_digits(value) + names[power];
}

std::string readable(double value, Unit unit) {
  switch (unit) {
    case Unit::seconds: return with_prefix(value * 1e9, 1000, {" ns", " us", " ms", " s"});
    case Unit::per_second: return with_prefix(value, 1000, {" /s", " k/s", " M/s", " G/s"});
    case Unit::bytes: return with_prefix(value, 1024, {" B", " KiB", " MiB", " GiB"});
    case Unit::share: return three_digits(100 * value) + "%";
    case Unit::ratio: return three_digits(value) + "x";
    case Unit::count: break;
  }
  return print("%.4g", value);
}

/// A size as one would type it.
std::string exact_size(std::size_t bytes) {
  constexpr std::array names{"", "KiB", "MiB", "GiB"};
  std::size_t power = 0;
  for (; bytes > 0 && bytes % 1024 == 0 && power + 1 < names.size(); ++power) bytes /= 1024;
  return std::to_string(bytes) + names[power];
}

std::string csv_text(const std::string& text) {
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

void flush(std::FILE* file) {
  if (std::fflush(file) != 0) throw std::system_error(errno, std::generic_category(), "cannot write the results");
}

}  // namespace

double median(Series series) {
  std::sort(series.begin(), series.end());
  return (series.at((series.size() - 1) / 2) + series.at(series.size() / 2)) / 2;
}

/// All ranks learn whether the header could be written, so that none starts a run that would be lost.
void Report::open_csv(const std::string& path, bool writes) {
  int error = 0;
  if (writes) {
    if (!path.empty()) file_.reset(std::fopen(path.c_str(), "w"));
    csv_ = path.empty() ? stdout : file_.get();
    constexpr const char* header = "benchmark,ranks,parameter,x,what,unit,median,min,max,bus_gb_per_s,speedup,wrong\n";
    if (csv_ == nullptr || std::fputs(header, csv_) < 0 || std::fflush(csv_) != 0) error = errno;
  }
  check(MPI_Bcast(&error, 1, MPI_INT, 0, MPI_COMM_WORLD));
  if (error != 0) throw std::system_error(error, std::generic_category(), "--csv: cannot write " + path);
}

Report::Report(const Job& job, const std::optional<std::string>& csv) : ranks_(job.size()) {
  double shortest_sleep = shortest_sleep_seconds();
  check(MPI_Allreduce(MPI_IN_PLACE, &shortest_sleep, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD));
  if (csv) open_csv(*csv, job.rank() == 0);
  if (job.rank() != 0) return;
  tables_ = csv_ == stdout ? nullptr : stdout;
  notes_ = csv_ == stdout ? stderr : stdout;

  note("Towline " + std::string(towline::version()) + " on " + mpi_library() + ": " + std::to_string(job.size()) +
       " rank(s) on " + std::to_string(job.hosts()) + " host(s)" + (job.oversubscribed() ? ", OVERSUBSCRIBED" : "") +
       ", rank 0 on CPU " + number_list(job.placements().front().cpus));
  note("The shortest sleep takes " + readable(shortest_sleep, Unit::seconds) +
       ". A thread that sleeps between polls can add that much to a latency.");
  const auto defaults = towline::describe({});
  for (const auto& setting : towline::describe(job.config())) {
    if (std::ranges::find(defaults, setting) == defaults.end()) note(setting.first + "=" + setting.second);
  }
  note(
      "Figures are the slowest rank's, over the rounds. A speed-up is Towline's over that row: above 1, Towline wins.");
}

void Report::table(const std::string& benchmark, const std::string& parameter, const std::string& description) {
  benchmark_ = benchmark;
  parameter_ = parameter;
  if (tables_ == nullptr) return;
  std::fprintf(tables_, "\n# %s: %s\n", benchmark.c_str(), description.c_str());
  std::fprintf(tables_, columns, parameter.c_str(), "", "median", "min", "max", "bus GB/s", "speed-up", "wrong");
  flush(tables_);
}

void Report::add(const Row& row) {
  if (row.series.empty()) return;
  wrong_ += row.wrong.value_or(0);
  const double middle = median(row.series);
  const auto [low, high] = std::ranges::minmax(row.series);
  const std::string bus = row.bus_bytes > 0 ? print("%.3g", row.bus_bytes / middle / 1e9) : "";
  const std::string wrong = row.wrong ? std::to_string(*row.wrong) : "";
  std::string speedup;
  if (!row.towline.empty()) {
    const double over_towline = middle / median(row.towline);
    speedup = print("%.3g", row.unit == Unit::per_second ? 1 / over_towline : over_towline);
  }

  if (tables_ != nullptr) {
    const std::string x = parameter_ == "bytes" ? exact_size(row.x) : std::to_string(row.x);
    std::fprintf(tables_, columns, x.c_str(), row.what.c_str(), readable(middle, row.unit).c_str(),
                 readable(low, row.unit).c_str(), readable(high, row.unit).c_str(), bus.c_str(),
                 (speedup.empty() ? speedup : speedup + "x").c_str(), wrong.c_str());
    flush(tables_);
  }
  if (csv_ != nullptr) {
    std::fprintf(csv_, "%s,%d,%s,%zu,%s,%s,%.6g,%.6g,%.6g,%s,%s,%s\n", benchmark_.c_str(), ranks_, parameter_.c_str(),
                 row.x, csv_text(row.what).c_str(), unit_names[static_cast<std::size_t>(row.unit)], middle, low, high,
                 bus.c_str(), speedup.c_str(), wrong.c_str());
    flush(csv_);
  }
}

void Report::note(const std::string& text) const {
  if (notes_ == nullptr) return;
  std::fprintf(notes_, "# %s\n", text.c_str());
  flush(notes_);
}

}  // namespace bench
