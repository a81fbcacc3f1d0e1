#include "runtime/startup/status_server.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include "progress/base/assert.hpp"

namespace towline {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_clients = 16;
constexpr Time fresh_for = 250ms;

}  // namespace

StatusServer::StatusServer(const StatusAddress& address, std::span<const ProcessId> processes, StatusDesk& desk,
                           const Log& log)
    : processes_(processes), desk_(desk) {
  try {
    stop_ = PrivateDescriptor([] { return eventfd(0, EFD_CLOEXEC); });
    PrivateDescriptor socket([] { return open_status_socket().release(); });
    check_system(address.apply(bind, socket.get()) == 0 && listen(socket.get(), 128) == 0);
    listener_ = std::move(socket);
    thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error& error) {
    log.write(LogLevel::warning, "towline-status cannot ask this rank: " + error.code().message());
  }
}

StatusServer::~StatusServer() {
  desk_.close();
  if (thread_.joinable()) {
    const int result = eventfd_write(stop_.get(), 1);
    TOWLINE_ASSERT(result == 0);
    thread_.join();
  }
}

void StatusServer::serve() {
  become_background_thread("towline-status");
  for (;;) {
    std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}, {stop_.get(), POLLIN, 0}};
    for (const Client& client : clients_) watched.push_back({client.socket.get(), POLLOUT, 0});
    const bool has_new_client = poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents != 0;
    if (watched[1].revents != 0) return;
    if (has_new_client) accept_clients();
    std::erase_if(clients_, write_to);
    if (has_new_client) std::this_thread::sleep_for(10ms);  // So that a flood of clients takes little CPU.
  }
}

void StatusServer::accept_clients() {
  for (std::size_t taken = 0; taken < most_clients; ++taken) {
    Descriptor socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (socket.get() < 0) return;
    if (!peer_is_this_user(socket)) continue;
    if (steady_now() - answered_at_ > fresh_for) {
      std::optional<std::vector<Reply>> replies = desk_.ask(1s);
      answer_ = std::make_shared<const std::string>(replies ? pack(processes_, std::move(*replies)) : "");
      answered_at_ = steady_now();
    }
    Client client{std::move(socket), answer_};
    if (!write_to(client)) clients_.push_back(std::move(client));
    if (clients_.size() > most_clients) clients_.pop_front();
  }
}

bool StatusServer::write_to(Client& client) {
  const std::string_view rest = std::string_view(*client.answer).substr(client.sent);
  const ssize_t sent = send(client.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno != EAGAIN && errno != EINTR;
  client.sent += sent;
  if (client.sent < client.answer->size()) return false;
  shutdown(client.socket.get(), SHUT_WR);  // A forked child may keep it open.
  return true;
}

}  // namespace towline
