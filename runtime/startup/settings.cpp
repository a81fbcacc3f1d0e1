#include "runtime/startup/settings.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include <spdlog/fmt/ranges.h>
#include <towline/runtime.hpp>

#include "progress/base/text.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

// Each kind of value knows how it is typed, shown and bounded. `parse` gets trimmed text, in lower case but for
// strings.

struct Unit {
  std::initializer_list<std::string_view> names;
  double factor;
};

std::string lower_case(std::string text) {
  for (char& letter : text) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return text;
}

std::optional<double> quantity(std::string_view text, std::initializer_list<Unit> units) {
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
std::optional<double> whole_number(std::string_view text) {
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

/// An enum, by the names of its values.
template <class Enum, std::size_t count>
struct Choice {
  std::array<std::string_view, count> names;

  [[nodiscard]] std::string expected() const {
    return fmt::format("{} or {}", fmt::join(names.begin(), names.end() - 1, ", "), names.back());
  }
  static bool allows(Enum value) { return static_cast<std::size_t>(value) < count; }
  [[nodiscard]] std::string show(Enum value) const {
    return allows(value) ? std::string(names[static_cast<int>(value)]) : "?";
  }
  [[nodiscard]] std::optional<Enum> parse(std::string_view text) const {
    const auto* found = std::ranges::find(names, text == "warn" ? "warning" : text);
    return found != names.end() ? std::optional(static_cast<Enum>(found - names.begin())) : std::nullopt;
  }
};

/// A file to write, or empty for none. People take such a setting for a switch, and must not get a file named `true`.
struct Path {
  static std::string expected() {
    return "a path without quotes, such as run.json; a name that reads like a switch or a number needs ./ before it";
  }
  static bool allows(const std::string& value) {
    if (value.empty()) return true;
    constexpr std::array<std::string_view, 10> near_switches{"none", "y",      "n",       "t",       "f",
                                                             "all",  "enable", "enabled", "disable", "disabled"};
    const std::string word = lower_case(value);
    const bool is_switch =
        Switch::parse(word).has_value() || std::ranges::find(near_switches, word) != near_switches.end();
    const bool is_quoted = value.starts_with('"') || value.starts_with('\'');
    return !is_switch && !is_quoted && !whole_number(word);
  }
  static std::string show(const std::string& value) { return value; }
  static std::optional<std::string> parse(std::string_view text) {
    const std::string word = lower_case(std::string(text));
    const bool off = Switch::parse(word) == false || word == "none";
    return off ? std::string() : std::string(text);
  }
};

/// Whether it exists is found out when an `Endpoint` is made.
struct Interface {
  static std::string expected() { return "a network interface's name or address"; }
  static bool allows(const std::string& /*value*/) { return true; }
  static std::string show(const std::string& value) { return printable(value); }
  static std::optional<std::string> parse(std::string_view text) { return std::string(text); }
};

int usable_cpus() {
  cpu_set_t cpus;
  return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

template <class Settings, class Visit>
void each_setting(Settings& config, Visit visit) {
  constexpr std::size_t huge = std::size_t{1} << 40;
  visit("TOWLINE_EAGER_BYTES", config.eager_bytes, Size{{0, max_eager_bytes}});
  visit("TOWLINE_CREDIT_BYTES", config.credit_bytes, Size{{0, huge}});
  visit("TOWLINE_CHUNK_BYTES", config.chunk_bytes, Size{{8, 1 << 30}});
  visit("TOWLINE_SMALL_COLLECTIVE_BYTES", config.small_collective_bytes, Size{{0, 1 << 30}});
  visit("TOWLINE_TCP_CHUNK_BYTES", config.tcp_chunk_bytes, Size{{8, 1 << 30}});
  visit("TOWLINE_WINDOW_CHUNKS", config.window_chunks, Count<std::size_t>{1, 1024});
  visit("TOWLINE_QUEUE_CAPACITY", config.queue_capacity, Count<std::size_t>{1, 65534});
  visit("TOWLINE_TIMEOUT", config.timeout, Duration{});
  visit("TOWLINE_REPORT_AFTER", config.report_after, Duration{});
  visit("TOWLINE_ABORT_AFTER", config.abort_after, Duration{});
  visit("TOWLINE_MAX_SLEEP", config.max_sleep, Duration{100ms});
  visit("TOWLINE_SPIN", config.spin, Switch{});
  visit("TOWLINE_PROGRESS_CPU", config.progress_cpu, Count<int>{-1, usable_cpus() - 1});
  visit("TOWLINE_MAX_PENDING", config.max_pending, Count<std::size_t>{1, huge});
  visit("TOWLINE_MAX_CHANNELS", config.max_channels, Count<std::size_t>{1, huge});
  visit("TOWLINE_MAX_MESSAGE_BYTES", config.max_message_bytes, Size{{0, huge}});
  visit("TOWLINE_CUDA", config.cuda, Switch{});
  visit("TOWLINE_CUDA_DIRECT", config.cuda_direct, Switch{});
  visit("TOWLINE_PINNED_BYTES", config.pinned_bytes, Size{{24, huge}});
  visit("TOWLINE_ALLOW_SINGLETONS", config.allow_singletons, Switch{});
  visit("TOWLINE_LOG_LEVEL", config.log_level, Choice<LogLevel, 5>{{"debug", "info", "warning", "error", "off"}});
  visit("TOWLINE_TRACE", config.trace, Path{});
  visit("TOWLINE_MESSAGE_TIMEOUT", config.message_timeout, Duration{});
  visit("TOWLINE_SHARED_MEMORY", config.shared_memory, Switch{});
  visit("TOWLINE_NODE_AWARE", config.node_aware, Switch{});
  visit("TOWLINE_LINK", config.link, Choice<LinkKind, 3>{{"auto", "tcp", "rdma"}});
  visit("TOWLINE_STATUS", config.status, Switch{});
  visit("TOWLINE_LOST_AFTER", config.lost_after, Duration{});
  visit("TOWLINE_INTERFACE", config.interface, Interface{});
}

}  // namespace

Config resolve(Config config) {
  each_setting(config, []<class Form>(const char* name, auto& field, const Form& form) {
    const char* variable = std::getenv(name);
    const std::string text(trim(variable != nullptr ? variable : ""));
    if (text.empty()) {
      if (form.allows(field)) return;
      const std::string member = lower_case(name + std::string_view("TOWLINE_").size());
      throw Error(Errc::invalid_argument, fmt::format("Config::{} ({}) is {}, but must be {}", member, name,
                                                      form.show(field), form.expected()));
    }
    const auto value = form.parse(std::is_same_v<decltype(field), std::string&> ? text : lower_case(text));
    if (!value || !form.allows(*value)) {
      throw Error(Errc::invalid_argument,
                  fmt::format("{} is {}, but must be {}", name, quote(variable), form.expected()));
    }
    field = *value;
  });
  // No element may straddle two chunks.
  config.chunk_bytes -= config.chunk_bytes % 8;
  config.tcp_chunk_bytes -= config.tcp_chunk_bytes % 8;
  if (config.cuda && config.pinned_bytes < 3 * config.chunk_bytes) {
    throw Error(Errc::invalid_argument,
                fmt::format("TOWLINE_PINNED_BYTES is {}, but must hold three chunks of TOWLINE_CHUNK_BYTES, {}",
                            Size::show(config.pinned_bytes), Size::show(config.chunk_bytes)));
  }
  return config;
}

std::vector<std::pair<std::string, std::string>> describe(const Config& config) {
  std::vector<std::pair<std::string, std::string>> lines;
  each_setting(config, [&](const char* name, const auto& field, const auto& form) {
    lines.emplace_back(name, form.show(field));
  });
  return lines;
}

std::vector<std::string> unknown_variables() {
  const auto known = describe(Config{});
  std::vector<std::string> warnings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::string_view name = *entry;
    name = name.substr(0, name.find('='));
    if (name.starts_with("TOWLINE_") &&
        std::ranges::none_of(known, [&](const auto& each) { return each.first == name; })) {
      warnings.push_back(
          fmt::format("the variable {} is not a setting, and is ignored; towline-info lists them", quote(name)));
    }
  }
  return warnings;
}

}  // namespace towline
