#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace towline {

/// The engine's seam to the program's own nonblocking MPI calls.
class MpiRequests {
 public:
  /// Stores an `MPI_Request` where it is told, and returns MPI's code.
  using Call = std::function<int(void* request)>;
  struct Ended {
    void* owner = nullptr;
    std::optional<std::string> error{};  ///< MPI's words.
  };

  /// Makes the call, and throws what that throws. Otherwise a later `poll` gives `owner` back.
  virtual void start(const Call& call, void* owner) = 0;
  virtual std::vector<Ended> poll() = 0;

 protected:
  ~MpiRequests() = default;
};

}  // namespace towline
