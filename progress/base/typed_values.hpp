#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include <towline/options.hpp>

#include "progress/base/text.hpp"

// Values as people type them, in settings and in the programs' flags. Each kind knows how it is typed, shown and
// bounded. `parse` gets trimmed text in lower case.
namespace towline::typed {

struct Unit {
  std::initializer_list<std::string_view> names;
  double factor;
};

inline std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

inline std::optional<double> quantity(std::string_view text, std::initializer_list<Unit> units) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number)) return std::nullopt;
  const std::string_view name = trim({rest, text.data() + text.size()});
  for (const Unit& unit : units) {
    if (std::ranges::count(unit.names, name) > 0) return number * unit.factor;
  }
  return std::nullopt;
}

/// A number with no unit. It has no fraction, and `100.000` is refused too: to many it means a hundred thousand.
inline std::optional<double> whole_number(std::string_view text) {
  const auto number = quantity(text, {{{""}, 1}});
  const std::size_t point = text.find('.');
  const bool grouped = point != text.npos && text.find('e') == text.npos && trim(text.substr(point + 1)).size() == 3;
  return number && *number == std::floor(*number) && !grouped ? number : std::nullopt;
}

template <class T>
struct Count {
  T least;
  T most;

  [[nodiscard]] std::string expected() const {
    return fmt::format("a whole number from {} to {}, with no thousands separator", least, most);
  }
  [[nodiscard]] bool allows(T value) const { return value >= least && value <= most; }
  static std::string show(T value) { return std::to_string(value); }
  static std::optional<T> parse(std::string_view text) {
    const auto number = whole_number(text);
    const bool fits = number && *number >= std::numeric_limits<T>::min() &&
                      *number < static_cast<double>(std::numeric_limits<T>::max());
    return fits ? std::optional(static_cast<T>(*number)) : std::nullopt;
  }
};

struct Size : Count<std::size_t> {
  [[nodiscard]] std::string expected() const {
    return fmt::format(
        "a size from {} to {}, such as 4096, 64KiB or 1.5 MB: a fraction needs a unit, and there is no thousands "
        "separator",
        show(least), show(most));
  }
  static std::string show(std::size_t bytes) {
    for (const auto& [unit, shift] : {std::pair{"TiB", 40}, {"GiB", 30}, {"MiB", 20}, {"KiB", 10}}) {
      if (bytes > 0 && bytes % (std::size_t{1} << shift) == 0) return fmt::format("{}{}", bytes >> shift, unit);
    }
    return std::to_string(bytes);
  }
  /// K, M, G and T are powers of 1024, with or without the i, as is usual for memory.
  static std::optional<std::size_t> parse(std::string_view text) {
    if (text.ends_with('b')) text.remove_suffix(1);
    auto bytes =
        quantity(text, {{{"k", "ki"}, 0x1p10}, {{"m", "mi"}, 0x1p20}, {{"g", "gi"}, 0x1p30}, {{"t", "ti"}, 0x1p40}});
    if (!bytes) bytes = whole_number(text);
    return bytes && *bytes >= 0 && *bytes < 0x1p63 ? std::optional(static_cast<std::size_t>(*bytes)) : std::nullopt;
  }
};

struct Duration {
  Time most = never;

  [[nodiscard]] std::string expected() const {
    const std::string examples = "a duration above zero with its unit, such as 250ms, 1.5s or 10 min";
    return examples + (most == never ? ", or never" : ", of at most " + show(most));
  }
  [[nodiscard]] bool allows(Time value) const { return value > Time::zero() && value <= most; }
  static std::string show(Time value) {
    using namespace std::chrono_literals;
    if (value == never) return "never";
    for (const auto& [unit, length] :
         {std::pair<const char*, Time>{"min", 1min}, {"s", 1s}, {"ms", 1ms}, {"us", 1us}}) {
      if (value != Time::zero() && value % length == Time::zero()) return fmt::format("{}{}", value / length, unit);
    }
    return fmt::format("{}ns", value.count());
  }
  /// A bare number is refused: other libraries read it as seconds, milliseconds or minutes.
  static std::optional<Time> parse(std::string_view text) {
    if (text == "never" || text == "none" || text == "inf") return never;
    const auto ns = quantity(text, {{{"ns"}, 1},
                                    {{"us", "µs"}, 1e3},
                                    {{"ms"}, 1e6},
                                    {{"s", "sec", "second", "seconds"}, 1e9},
                                    {{"m", "min", "minute", "minutes"}, 60e9},
                                    {{"h", "hour", "hours"}, 3600e9}});
    if (!ns) return std::nullopt;
    return detail::saturate(std::chrono::duration<double, std::nano>(std::round(*ns)));
  }
};

struct Switch {
  static std::string expected() { return "true or false"; }
  static bool allows(bool /*value*/) { return true; }
  static std::string show(bool value) { return value ? "true" : "false"; }
  static std::optional<bool> parse(std::string_view text) {
    if (text == "true" || text == "1" || text == "yes" || text == "on") return true;
    if (text == "false" || text == "0" || text == "no" || text == "off") return false;
    return std::nullopt;
  }
};

}  // namespace towline::typed
