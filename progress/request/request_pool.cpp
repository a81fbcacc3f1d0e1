#include <algorithm>
#include <mutex>
#include <utility>

#include "progress/base/recycler.hpp"
#include "progress/request/request.hpp"

namespace towline {
namespace {

// Requests are made on one thread and often freed on another. Each thread keeps some, and passes whole batches through
// a shared depot. Nobody waits for the depot: when it is busy, full or empty, the heap serves.

struct Block {
  Block* next;
  Block* next_batch;
};

constexpr std::size_t block_bytes =
    std::max({sizeof(MessageRequest), sizeof(CollectiveRequest), sizeof(MpiCallRequest), sizeof(Command)});
constexpr int batch_blocks = 64;
constexpr int most_batches = 512;

struct Depot {
  std::mutex mutex;
  Block* batches = nullptr;
  int count = 0;
};
constinit Depot depot;

/// It has no destructor, so that futures can still be dropped late in a thread's exit.
struct Cache {
  Block* loose = nullptr;
  int count = 0;
  Block* spare_batch = nullptr;
  bool watched = false;
  bool closed = !recycle_memory;
};
constinit thread_local Cache cache;

void free_all(Block* block) {
  while (block != nullptr) ::operator delete(std::exchange(block, block->next));
}

void deposit(Block* batch) {
  if (batch == nullptr) return;
  const std::unique_lock lock(depot.mutex, std::try_to_lock);
  if (!lock || depot.count == most_batches) return free_all(batch);
  batch->next_batch = std::exchange(depot.batches, batch);
  ++depot.count;
}

Block* withdraw() {
  const std::unique_lock lock(depot.mutex, std::try_to_lock);
  if (!lock || depot.batches == nullptr) return nullptr;
  --depot.count;
  return std::exchange(depot.batches, depot.batches->next_batch);
}

void empty_cache_at_thread_exit() {
  struct Closer {
    ~Closer() {
      free_all(cache.loose);
      deposit(cache.spare_batch);
      cache = {.watched = true, .closed = true};
    }
  };
  thread_local const Closer closer;
  cache.watched = true;
}

}  // namespace

void* Request::operator new(std::size_t /*bytes*/) {
  Cache& mine = cache;
  if (mine.loose == nullptr && !mine.closed) {
    if (!mine.watched) empty_cache_at_thread_exit();
    mine.loose = mine.spare_batch != nullptr ? std::exchange(mine.spare_batch, nullptr) : withdraw();
    mine.count = mine.loose != nullptr ? batch_blocks : 0;
  }
  if (mine.loose == nullptr) return ::operator new(block_bytes);
  --mine.count;
  // A window of requests outgrows the first cache, and the submitter's next atomic step would wait for every miss.
  if (const auto* next = reinterpret_cast<const std::byte*>(mine.loose->next)) {
    for (std::size_t line = 0; line < block_bytes; line += 64) __builtin_prefetch(next + line, 1);
  }
  return std::exchange(mine.loose, mine.loose->next);
}

void Request::operator delete(void* pointer) noexcept {
  Cache& mine = cache;
  if (mine.closed) return ::operator delete(pointer);
  if (!mine.watched) empty_cache_at_thread_exit();
  if (mine.count == batch_blocks) {
    deposit(std::exchange(mine.spare_batch, std::exchange(mine.loose, nullptr)));
    mine.count = 0;
  }
  mine.loose = new (pointer) Block{mine.loose, nullptr};
  ++mine.count;
}

}  // namespace towline
