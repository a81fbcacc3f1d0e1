#include "progress/membership/queries.hpp"

#include "engine/parts.hpp"

using namespace towline;

TEST_CASE("a query needs each rank until it has answered, and ignores the answers to an earlier one") {
  Parts parts;
  Queries<> queries(parts.context, parts.peers, parts.outbox, {.needs_answers = true});
  queries.ask(queries.open(7), 1, wire::Prepare{});
  const wire::QueryId earlier = parts.last_sent<wire::Prepare>().query;
  auto& query = queries.open(7);
  CHECK(parts.peers.needed.empty());
  for (const int peer : {0, 1}) queries.ask(query, peer, wire::Prepare{});

  CHECK(queries.take_answer(1, earlier) == nullptr);
  CHECK(queries.take_answer(0, query.id) == &query);
  CHECK(queries.take_answer(0, query.id) == nullptr);
  CHECK(!query.complete());
  CHECK(parts.peers.needed == std::map<int, int>{{1, 1}});
  CHECK(queries.take_answer(1, query.id) == &query);
  CHECK(query.complete());
  CHECK(parts.peers.needed.empty());
}

TEST_CASE("a peer that does not answer gets no flood, and later only the questions that are still open") {
  Parts parts;
  Queries<> queries(parts.context, parts.peers, parts.outbox, {.most_unanswered = 2});
  for (std::uint64_t subject = 0; subject < 100; ++subject) {
    queries.ask(queries.open(subject), 1, wire::QuestionAboutSend{});
    if (subject != 50) queries.close(subject);
  }
  REQUIRE(parts.sent().size() == 2);
  CHECK(queries.take_answer(1, parts.last_sent<wire::QuestionAboutSend>().query) == nullptr);
  CHECK(parts.sent().size() == 3);
  CHECK(parts.last_sent<wire::QuestionAboutSend>().query.subject == 50);
}
