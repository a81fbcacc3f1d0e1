#pragma once

#include <atomic>

#include "api/job.hpp"

/// A future that stays pending until the test opens it: a message from this rank to itself.
class Gate {
 public:
  explicit Gate(const Job& job)
      : comm_(job.world.channel("gates")), tag_(next_tag++), future_(comm_.recv_message(job.rank, {.tag = tag_})) {}

  [[nodiscard]] const Future<Message>& future() const { return future_; }
  void open(std::size_t bytes = 0) const { comm_.send(pattern(bytes, 0), comm_.rank(), {.tag = tag_}); }

 private:
  static inline std::atomic<int> next_tag = 0;
  Comm comm_;
  int tag_;
  Future<Message> future_;
};

inline std::size_t length(const Message& message) { return message.data.size(); }
