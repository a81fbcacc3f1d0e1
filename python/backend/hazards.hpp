#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <tuple>
#include <vector>

#include "region.hpp"

namespace towline::pytorch {

class Operation;

/// A call's use of one of the program's tensors.
struct Access {
  Region region;
  bool writes = false;
  bool staged = false;  ///< The backend touches the tensor itself, unseen by the library.
};

/// The accesses of a group's unsettled operations. Every member is safe from any thread.
///
/// Two calls conflict if one is a collective, their tensors overlap, and either writes there. The library orders those
/// that both give it the tensor itself. This finds the rest, where at least one access is staged.
class Hazards {
 public:
  using Operations = std::vector<std::shared_ptr<Operation>>;

  /// The accesses must stay where they are until they are removed.
  void add(std::span<const Access> accesses, const std::shared_ptr<Operation>& operation, bool collective);
  void remove(std::span<const Access> accesses);
  /// What a new call with these accesses has to wait for, each once.
  [[nodiscard]] Operations conflicts(std::span<const Access> accesses, bool collective);
  [[nodiscard]] bool any_staged() const { return any_staged_.load(); }

 private:
  /// The bits in the region's length, its first address, and the access. The first bounds how far before a new region
  /// a search has to start.
  using Key = std::tuple<int, std::uintptr_t, const Access*>;
  struct Entry {
    std::weak_ptr<Operation> operation;
    bool collective = false;
  };
  using Index = std::map<Key, Entry>;

  static Key key_of(const Access& access);
  static void search(const Index& index, const Access& access, bool collective, Operations& found);
  static void forget_same_region(Index& index, const Access& access);
  Index& index_of(const Access& access) { return access.staged ? staged_ : direct_; }

  std::atomic<bool> any_staged_{false};  ///< Cleared, it publishes what the staged operations wrote.
  std::mutex mutex_;                     ///< Guards the rest. No operation may be dropped under it.
  Index direct_;
  Index staged_;
};

}  // namespace towline::pytorch
