#pragma once

#include <deque>
#include <memory>
#include <thread>

#include "progress/base/log.hpp"
#include "progress/status/socket.hpp"
#include "progress/status_desk.hpp"

namespace towline {

/// Answers towline-status on a thread of its own, which sleeps until a client connects. Whatever clients do, the
/// progress thread sees at most four surveys a second.
class StatusServer {
 public:
  /// If it cannot start, it warns and does nothing.
  StatusServer(const StatusAddress& address, std::span<const ProcessId> processes, StatusDesk& desk, const Log& log);
  StatusServer(const StatusServer&) = delete;
  StatusServer& operator=(const StatusServer&) = delete;
  ~StatusServer();

 private:
  struct Client {
    Descriptor socket;
    std::shared_ptr<const std::string> answer;
    std::size_t sent = 0;
  };

  void serve();
  void accept_clients();
  /// Returns whether the client has its whole answer, or is gone.
  static bool write_to(Client& client);

  std::span<const ProcessId> processes_;
  StatusDesk& desk_;
  PrivateDescriptor listener_;
  /// An eventfd that ends the thread. Shutting the listener down would not end its `poll` on every kernel.
  PrivateDescriptor stop_;
  std::deque<Client> clients_;
  std::shared_ptr<const std::string> answer_;
  Time answered_at_{};
  std::thread thread_;
};

}  // namespace towline
