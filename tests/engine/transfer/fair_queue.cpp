#include "progress/transfer/fair_queue.hpp"

#include "engine/parts.hpp"

TEST_CASE("the oldest request of a channel goes first, and channels take turns") {
  using namespace towline;
  Parts parts;
  Channel other(1, "other", parts.world.members, 0);
  std::array<MessageRequest*, 9> requests{};
  for (MessageRequest*& request : requests) request = &parts.admit_message(Kind::send);
  requests[8]->channel = &other;

  FairQueue queue(&parts.context.memory);
  for (const int index : {3, 7, 0, 5, 4, 8, 1, 6, 2}) queue.push(requests.at(index)->transfer);
  for (const int index : {8, 0, 1, 2, 3, 4, 5, 6, 7}) CHECK(queue.pop() == &requests.at(index)->transfer);
  CHECK(queue.pop() == nullptr);
}
