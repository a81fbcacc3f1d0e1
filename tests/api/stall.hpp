#pragma once

#include <atomic>

#include <towline/mpi.hpp>

#include "api/job.hpp"

/// Keeps a runtime's progress thread in a call for as long as it lives. What is submitted meanwhile stays in the queue,
/// and the peers hear nothing from this rank.
class Stall {
 public:
  explicit Stall(const Comm& comm) {
    call_ = towline::mpi::submit(comm, [this](MPI_Request* /*request*/) {
      entered_ = true;
      eventually([this] { return over_.load(); });
      return MPI_SUCCESS;
    });
    ensure(eventually([this] { return entered_.load(); }), "the progress thread makes the call");
  }
  ~Stall() {
    over_ = true;
    call_.wait();
  }

 private:
  std::atomic<bool> entered_ = false;  ///< Publishes nothing, like `over_`.
  std::atomic<bool> over_ = false;
  Future<void> call_;
};
