#pragma once

// Every rank runs every case. Most cases talk around a ring, so they hold for any number of ranks. The tags:
//   [two], [three]  needs at least that many ranks
//   [sweep]         the number of ranks changes what the library does, so it runs on each from 1 to 5
//   [settings]      about one rank's settings; it runs only without a launcher
//   [defaults]      the environment must not override its settings
//   [long]          takes long on a machine with fewer cores than ranks
//   [large]         needs gigabytes
//   [hosts]         needs a rank on each of two hosts
//   [mpi]           needs a world on MPI, where the others also run on joined ones
//   [runtimes]      keeps two runtimes busy at once, which ThreadSanitizer cannot follow through plain MPI

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <towline/towline.hpp>

#include "support/expect.hpp"
#include "support/pattern.hpp"
#include "support/world.hpp"

using namespace std::chrono_literals;
using towline::any_source;
using towline::any_tag;
using towline::Buffer;
using towline::Comm;
using towline::Errc;
using towline::Future;
using towline::Message;
using towline::Op;
using towline::Status;

/// Long enough for anything that is going to happen at all, on a loaded machine under a sanitizer.
inline constexpr auto patience = 20s;

/// One case's runtime, and this rank's place in the ring.
struct Job {
  explicit Job(const towline::Config& wanted = {});
  /// Waits for the other ranks, since leaving would fail their receives from this one. After a failure it skips that
  /// and the shutdown, as they may be waiting for this rank.
  ~Job();

  /// A barrier on a channel that no case uses.
  void meet() const;
  /// Returns once all that the left neighbour submitted on `comm` before its own call of this has come here.
  void flush(const Comm& comm) const;
  /// Requires that messages and collectives work on `comm`, which must have the world's ranks.
  void require_usable(const Comm& comm) const;
  /// Message sizes on both sides of every threshold.
  [[nodiscard]] std::vector<std::size_t> sizes() const;

  towline::Runtime runtime;
  towline::Config config;
  Comm world;
  Comm meeting;
  int rank;
  int size;
  int left;
  int right;
  std::size_t large;  ///< The bytes of a message that takes several chunks.
};

/// Collects the log for as long as it lives.
class Log {
 public:
  Log();
  ~Log();
  [[nodiscard]] std::vector<std::string> entries() const;
  /// How many entries contain `part`.
  [[nodiscard]] int count(std::string_view part) const;

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

template <class T>
Buffer<T> one(T& value) {
  return {&value, 1};
}

bool contains(std::string_view text, std::string_view part);

/// Whether `condition` comes true within `patience`.
bool eventually(const std::function<bool()>& condition);

/// Runs `work(index)` on this many threads at once, and throws what one of them threw.
void on_threads(int count, const std::function<void(int)>& work);

/// An assertion that is safe on any thread. It throws.
void ensure(bool condition, const char* what);

/// Waits for the future, and gives its error's code if it failed.
std::optional<Errc> failure(const Future<void>& future);

/// Requires that the future fails with this code and all these parts in its message, and returns the message.
std::string expect_failure(Errc code, const Future<void>& future, std::initializer_list<std::string_view> parts = {});
