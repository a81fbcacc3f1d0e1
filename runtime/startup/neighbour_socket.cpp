#include "runtime/startup/neighbour_socket.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "progress/base/text.hpp"
#include "progress/transport/tcp/epoll.hpp"

namespace towline::neighbour_socket {
namespace {

constexpr std::size_t most_descriptors = 3;

struct Introduction {
  Secret secret;
  std::int64_t rank = 0;
};

/// The parts of a `sendmsg` or `recvmsg` for one word.
struct WordMessage {
  WordMessage() {
    header.msg_iov = &part;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  int word = 0;
  iovec part{&word, sizeof word};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
  msghdr header{};
};

/// Calls `bind` or `connect` on a new socket.
PrivateDescriptor open_with(int (*call)(int, const sockaddr*, socklen_t), const Address& address) {
  PrivateDescriptor opened([] { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0); });
  sockaddr_un place{.sun_family = AF_UNIX, .sun_path = {}};
  const std::string name = fmt::format("towline-neighbour-{:x}", address.name);
  const std::size_t length = name.copy(place.sun_path + 1, sizeof place.sun_path - 1);
  const auto* generic = reinterpret_cast<const sockaddr*>(&place);
  check_system(call(opened.get(), generic, offsetof(sockaddr_un, sun_path) + 1 + length) == 0);
  return opened;
}

void await_input(const PrivateDescriptor& socket, Time patience) {
  const Time deadline = saturating_add(steady_now(), patience);
  pollfd watched{socket.get(), POLLIN, 0};
  while (poll(&watched, 1, tcp::milliseconds_of(deadline - steady_now())) <= 0)
    check_system(steady_now() < deadline, ETIMEDOUT);
}

}  // namespace

Address make_address() { return {Secret::make().words[0], Secret::make()}; }

PrivateDescriptor listen_at(const Address& address) {
  PrivateDescriptor listener = open_with(bind, address);
  check_system(listen(listener.get(), SOMAXCONN) == 0);
  return listener;
}

PrivateDescriptor connect_to(const Address& address, int own_rank) {
  PrivateDescriptor socket = open_with(connect, address);
  const Introduction introduction{address.secret, own_rank};
  check_system(send(socket.get(), &introduction, sizeof introduction, MSG_NOSIGNAL) == sizeof introduction);
  return socket;
}

std::vector<Caller> accept_all(const PrivateDescriptor& listener, const Address& address) {
  std::vector<Caller> callers;
  pollfd watched{listener.get(), POLLIN, 0};
  // The backlog is first in, first out, so the bound keeps out only those that come later.
  for (int taken = 0; taken < SOMAXCONN && poll(&watched, 1, 0) != 0; ++taken) {
    if ((watched.revents & POLLIN) == 0) continue;
    PrivateDescriptor socket([&] { return accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
    Introduction given;
    if (recv(socket.get(), &given, sizeof given, 0) == sizeof given && given.secret == address.secret)
      callers.push_back({static_cast<int>(given.rank), std::move(socket)});
  }
  return callers;
}

void send_word(const PrivateDescriptor& socket, int word, std::span<const int> descriptors) {
  WordMessage message;
  message.word = word;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::ranges::copy(std::as_bytes(descriptors), reinterpret_cast<std::byte*>(CMSG_DATA(rights)));
  message.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes());
  check_system(sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == sizeof word);
}

Word receive_word(const PrivateDescriptor& socket, Time patience) {
  await_input(socket, patience);
  WordMessage message;
  const ssize_t bytes = recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC);
  check_system(bytes == sizeof message.word, ESRCH);
  Word word{.value = message.word, .descriptors = {}};
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&message.header)) {
    std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::copy_n(CMSG_DATA(rights), numbers.size() * sizeof(int), reinterpret_cast<unsigned char*>(numbers.data()));
    for (const int number : numbers) word.descriptors.emplace_back([number] { return number; });
  }
  check_system((message.header.msg_flags & MSG_CTRUNC) == 0, EMFILE);
  return word;
}

}  // namespace towline::neighbour_socket
