#pragma once

#include <bit>

#include "progress/base/context.hpp"
#include "progress/transport/mpi/check.hpp"
#include "progress/transport/mpi_requests.hpp"

namespace towline {

/// Keeps the requests that the program's MPI calls have made, and tests them.
class ProgramRequests final : public MpiRequests {
 public:
  explicit ProgramRequests(FatalError& fatal_error) : fatal_error_(fatal_error) {}

  void start(const Call& call, void* owner) override {
    // Nothing may throw once MPI has the buffers.
    handles_.reserve(std::bit_ceil(handles_.size() + 1));
    owners_.reserve(handles_.capacity());
    MPI_Request handle = MPI_REQUEST_NULL;
    const int code = call(&handle);
    if (code != MPI_SUCCESS || handle == MPI_REQUEST_NULL) return end(owner, code);
    handles_.push_back(handle);
    owners_.push_back(owner);
  }

  std::vector<Ended> poll() override {
    if (!handles_.empty()) test();
    return std::exchange(ended_, {});
  }

 private:
  void end(void* owner, int code) {
    ended_.push_back({owner, code != MPI_SUCCESS ? std::optional(mpi_error_words(code)) : std::nullopt});
  }

  void test() {
    indices_.resize(handles_.size());
    statuses_.resize(handles_.size());
    int count = 0;
    const int code =
        MPI_Testsome(static_cast<int>(handles_.size()), handles_.data(), &count, indices_.data(), statuses_.data());
    if (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) return fatal_error_.set(mpi_error_text("MPI_Testsome", code));
    if (count == 0 || count == MPI_UNDEFINED) return;
    for (int i = 0; i < count; ++i) {
      end(std::exchange(owners_[indices_[i]], nullptr), code == MPI_SUCCESS ? code : statuses_[i].MPI_ERROR);
      handles_[indices_[i]] = MPI_REQUEST_NULL;  // MPI leaves a persistent request as it is.
    }
    std::erase(owners_, nullptr);
    std::erase(handles_, MPI_REQUEST_NULL);
  }

  FatalError& fatal_error_;
  std::vector<MPI_Request> handles_;
  std::vector<void*> owners_;  ///< Parallel to `handles_`.
  std::vector<int> indices_;
  std::vector<MPI_Status> statuses_;
  std::vector<Ended> ended_;
};

}  // namespace towline
