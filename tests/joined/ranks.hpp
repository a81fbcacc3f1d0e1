#pragma once

// The ranks of these tests are threads of this process, or children of it. No launcher starts them.

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <towline/towline.hpp>

#include "support/expect.hpp"

using namespace std::chrono_literals;
using towline::Comm;
using towline::Config;
using towline::Endpoint;
using towline::Errc;
using towline::Error;
using towline::Future;
using towline::Op;
using towline::Runtime;

/// Long enough for anything that is going to happen at all, on a loaded machine under a sanitizer.
inline constexpr auto patience = 20s;

/// Endpoints on the loopback interface, and their addresses.
struct Places {
  explicit Places(int size, const std::string& interface = "lo");
  void add(const std::string& interface);

  std::vector<Endpoint> endpoints;
  std::vector<std::string> addresses;
};

/// Settings under which a mistake ends in time, and ranks use shared memory or else TCP.
Config settings(bool shared_memory);

/// Runs `work(rank)` on a thread for each rank, and gives the `Error` that each threw.
std::vector<std::optional<Error>> errors_of(int size, const std::function<void(int)>& work);
/// The same, and it requires that none throws.
void on_threads(int size, const std::function<void(int)>& work);

/// All the ranks of a world, in this process.
struct World {
  World(int size, const Config& config) : World(Places(size), config) {}
  World(Places places, const Config& config);

  [[nodiscard]] Comm operator[](int rank) const { return ranks.at(rank).value().world(); }
  /// Requires that small and large sums come out right.
  void require_usable() const;

  std::vector<std::optional<Runtime>> ranks;
};

/// A forked process. It exits with 0 if `work` returns, and is killed if it outlives this.
class Child {
 public:
  explicit Child(const std::function<void()>& work);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  void signal(int number) const;
  /// Returns once it stands still.
  void stop() const;
  /// Waits for it to end.
  bool succeeded();

 private:
  pid_t id_;
};

/// Throws unless small and large sums come out right. All the ranks call it.
void check_sums(const Comm& comm);
/// An assertion that is safe on any thread and in a child. It throws.
void ensure(bool condition, const char* what);
bool eventually(const std::function<bool()>& condition);
/// Requires an error with this code, and all these parts in its message.
void require_error(const std::optional<Error>& error, Errc code, std::initializer_list<std::string_view> parts);
/// Waits for the future.
std::optional<Error> error_of(const Future<void>& future);
/// The entries of a folder of /proc/self, such as "fd" or "task".
int count_own(const std::string& folder);
/// Resets this process's TCP connections, as a router or firewall may. Returns how many.
int reset_connections(const std::function<bool(int port)>& by_either_port);
/// Has this process's listening sockets refuse new connections, as a firewall may.
void refuse_connections();
int port_of(const std::string& address);
/// An environment variable that makes a test longer, or its seed another.
int number_from(const char* variable, int otherwise);
