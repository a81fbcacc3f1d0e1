#pragma once

#include <array>
#include <functional>
#include <string>

/// Two test hosts: network namespaces that have no name, and so go with this object, and a link between them.
class TwoHosts {
 public:
  static constexpr const char* interface = "link0";

  /// Whether this user may make them.
  static bool are_allowed();

  TwoHosts();
  TwoHosts(const TwoHosts&) = delete;
  TwoHosts& operator=(const TwoHosts&) = delete;
  ~TwoHosts();

  /// Moves the calling thread to host 0 or 1, which are named "host0" and "host1".
  void enter(int host) const;
  /// Runs `work` on a thread of that host.
  void on_host(int host, const std::function<void()>& work) const;

  /// From now on the link drops everything, and no kernel is told.
  void cut() const;
  void heal() const;
  /// Limits the rate, as in "50mbit". What does not fit in a queue of `queue_bytes` is dropped.
  void limit(const std::string& rate, int queue_bytes) const;
  [[nodiscard]] bool has_dropped_packets() const;

 private:
  void run(int host, const std::string& command) const;

  std::array<int, 2> networks_{-1, -1};
};
