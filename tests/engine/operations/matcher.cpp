#include "progress/operations/matcher.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a message meets the oldest receive that it fits, whatever the wildcards") {
  Parts parts;
  Matcher matcher(parts.context.memory);
  const std::array receives{&parts.admit_message(Kind::recv, 4), &parts.admit_message(Kind::recv, any_tag),
                            &parts.admit_message(Kind::recv, 5)};
  ChannelState& channel = parts.channels[0];
  for (MessageRequest* receive : receives) matcher.add(*receive);

  CHECK(matcher.find_receive(channel, {.source = 0, .tag = 5}) == nullptr);
  for (MessageRequest* expected : {receives[1], receives[2]}) {
    REQUIRE(matcher.find_receive(channel, {.source = 1, .tag = 5}) == expected);
    matcher.remove(*expected);
  }
  CHECK(matcher.find_receive(channel, {.source = 1, .tag = 5}) == nullptr);
}

TEST_CASE("a pair that may yet be undone holds up only what would then match otherwise") {
  Parts parts;
  Matcher matcher(parts.context.memory);
  MessageRequest& first = parts.admit_message(Kind::recv, 4);
  MessageRequest& wild = parts.admit_message(Kind::recv, any_tag);
  MessageRequest& apart = parts.admit_message(Kind::recv, 6);
  ChannelState& channel = parts.channels[0];
  HeldMessage four{.address = {.source = 1, .tag = 4}, .serial = 1};
  HeldMessage five{.address = {.source = 1, .tag = 5}, .serial = 2};
  const auto next_pair = [&]() -> std::pair<MessageRequest*, HeldMessage*> {
    while (Bucket* bucket = matcher.next()) {
      if (!bucket->unexpected.empty()) return {&bucket->posted.front(), bucket->unexpected.front().held};
    }
    return {};
  };

  matcher.add(first);
  matcher.add(channel, four);
  REQUIRE(next_pair() == std::pair(&first, &four));
  parts.lifecycle.match(first);
  four.taker = &first.transfer;
  matcher.add(wild);
  matcher.add(apart);
  matcher.add(channel, five);
  CHECK(next_pair().first == nullptr);

  SECTION("the receive rolls back") {
    four.taker = nullptr;
    matcher.add(channel, four);
    matcher.remove(first);
    CHECK(next_pair() == std::pair(&wild, &four));
  }
  SECTION("the pair commits") {
    matcher.remove(first);
    matcher.remove(channel, four);
    CHECK(next_pair() == std::pair(&wild, &five));
  }
}
