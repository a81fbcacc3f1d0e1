#include "progress/operations/mpi_calls.hpp"

#include "progress/request/report.hpp"
#include "progress/transport/mpi/check.hpp"

namespace towline {

bool MpiCalls::poll() {
  bool any = false;
  for (; !queued_.empty() && !queued_.front().gated(); any = true) start(take_front(queued_));
  return (!handles_.empty() && test()) || any;
}

void MpiCalls::start(Request& request) {
  lifecycle_.start_moving(request);
  MPI_Request handle = MPI_REQUEST_NULL;
  try {
    const int code = (*request.call)(&handle);
    if (code != MPI_SUCCESS) throw Error(Errc::mpi, mpi_error_text(title(request), code));
  } catch (...) {
    request.error = std::current_exception();
    lifecycle_.fail(request);
    return;
  }
  if (handle == MPI_REQUEST_NULL) return lifecycle_.wake(request);
  Lifecycle::hold(request);
  handles_.push_back(handle);
  requests_.push_back(&request);
}

bool MpiCalls::test() {
  indices_.resize(handles_.size());
  statuses_.resize(handles_.size());
  int count = 0;
  const int code =
      MPI_Testsome(static_cast<int>(handles_.size()), handles_.data(), &count, indices_.data(), statuses_.data());
  if (code != MPI_SUCCESS && code != MPI_ERR_IN_STATUS) {
    transport_.error = mpi_error_text("MPI_Testsome", code);
    return false;
  }
  if (count == 0 || count == MPI_UNDEFINED) return false;

  for (int i = 0; i < count; ++i) {
    Request& request = *std::exchange(requests_[indices_[i]], nullptr);
    lifecycle_.release(request);
    if (code == MPI_ERR_IN_STATUS && statuses_[i].MPI_ERROR != MPI_SUCCESS) {
      lifecycle_.fail(request, Failure{Errc::mpi, mpi_error_text(title(request), statuses_[i].MPI_ERROR)});
    }
  }
  std::size_t kept = 0;
  for (std::size_t i = 0; i < handles_.size(); ++i) {
    if (requests_[i] != nullptr) handles_[kept++] = handles_[i];
  }
  handles_.resize(kept);
  std::erase(requests_, nullptr);
  return true;
}

}  // namespace towline
