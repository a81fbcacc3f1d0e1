#pragma once

#include <functional>
#include <list>
#include <variant>

#include "progress/membership/needs.hpp"
#include "progress/transport/outbox.hpp"

namespace towline {

struct QueryRules {
  bool needs_answers = false;  ///< A peer that owes an answer is among the `Needs`, and so is lost if it stays silent.
  /// Further questions to a peer wait here until it has answered, so that one which is stopped gets no flood.
  std::size_t most_unanswered = SIZE_MAX;
};

/// Asks ranks, and keeps track of whose answer is still to come. It has no timer.
///
/// Its owner opens a query on a subject, such as a channel's id or a request's serial number, and keeps what the
/// answers add up to in the query's `State`. A subject has one query at a time, and late answers to an earlier one are
/// ignored.
template <class State = std::monostate>
class Queries {
 public:
  struct Query {
    [[nodiscard]] bool complete() const { return awaited.empty(); }

    wire::QueryId id;
    Time asked;
    State state;
    std::set<int> awaited;
    Needs needs;
  };

  Queries(const Context& context, Peers& peers, Outbox& outbox, QueryRules rules = {})
      : context_(context), peers_(peers), outbox_(outbox), rules_(rules) {}

  Query& open(std::uint64_t subject, State state = {}) {
    close(subject);
    Query query{.id = {subject, ++rounds_},
                .asked = context_.now,
                .state = std::move(state),
                .awaited = {},
                .needs = Needs(peers_)};
    return open_.emplace(subject, std::move(query)).first->second;
  }
  void close(std::uint64_t subject) { open_.erase(subject); }
  [[nodiscard]] bool contains(std::uint64_t subject) const { return open_.contains(subject); }
  [[nodiscard]] bool empty() const { return open_.empty(); }
  Query& at(std::uint64_t subject) { return open_.at(subject); }
  [[nodiscard]] const Query& at(std::uint64_t subject) const { return open_.at(subject); }

  /// What the question borrows must last until the query is closed.
  template <class Question>
  void ask(Query& query, int peer, Question question) {
    question.query = query.id;
    query.awaited.insert(peer);
    if (rules_.needs_answers) query.needs.add(peer);
    Line& line = lines_[peer];
    line.queued.push_back({query.id, [this, peer, question] { outbox_.post(peer, question); }});
    send_queued(line);
  }

  /// No query waits any longer for the peers that have parted. Returns the subjects of those that did.
  std::vector<std::uint64_t> excuse_parted() {
    std::vector<std::uint64_t> subjects;
    for (auto& [subject, query] : open_) {
      if (std::erase_if(query.awaited, [this](int peer) { return peers_.has_parted(peer); }) > 0)
        subjects.push_back(subject);
    }
    return subjects;
  }

  /// The query that waits for this answer, or null.
  Query* find(int peer, wire::QueryId id) {
    return is_open(id) && at(id.subject).awaited.contains(peer) ? &at(id.subject) : nullptr;
  }
  /// The same, and from now on the peer owes it nothing.
  Query* take_answer(int peer, wire::QueryId id) {
    Line& line = lines_[peer];
    if (line.unanswered > 0) --line.unanswered;
    send_queued(line);
    Query* query = find(peer, id);
    if (query == nullptr) return nullptr;
    query->awaited.erase(peer);
    query->needs.remove(peer);
    return query;
  }

 private:
  /// The questions for one peer.
  struct Line {
    struct Queued {
      wire::QueryId id;
      std::function<void()> send;
    };
    std::list<Queued> queued;
    std::size_t unanswered = 0;
  };

  [[nodiscard]] bool is_open(wire::QueryId id) const {
    return contains(id.subject) && at(id.subject).id.round == id.round;
  }

  /// It drops those of closed queries, which would otherwise pile up for as long as the peer is stopped.
  void send_queued(Line& line) {
    for (; !line.queued.empty(); line.queued.pop_front()) {
      if (!is_open(line.queued.front().id)) continue;
      if (line.unanswered >= rules_.most_unanswered) return;
      line.queued.front().send();
      ++line.unanswered;
    }
  }

  const Context& context_;
  Peers& peers_;
  Outbox& outbox_;
  const QueryRules rules_;
  std::map<std::uint64_t, Query> open_;  ///< By subject.
  std::map<int, Line> lines_;            ///< By peer.
  std::uint64_t rounds_ = 0;
};

}  // namespace towline
