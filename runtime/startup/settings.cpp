#include "runtime/startup/settings.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>

#include <spdlog/fmt/ranges.h>
#include <towline/runtime.hpp>

#include "progress/base/typed_values.hpp"
#include "progress/wire/envelope.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;
using typed::Count;
using typed::Duration;
using typed::lower_case;
using typed::Size;
using typed::Switch;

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
    return !is_switch && !is_quoted && !typed::whole_number(word);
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
  static bool allows(const std::string& value) { return !Switch::parse(lower_case(value)); }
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
