#pragma once

#include "progress/membership/queries.hpp"
#include "progress/operations/collectives.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {

/// What the ranks of one late operation have said about it so far.
struct Inquiry {
  enum class Scope : std::uint8_t {
    neighbours,  ///< Of a collective. If any two ranks differ, so do two neighbours.
    all,
  };

  Request* request = nullptr;
  Scope scope = Scope::all;
  std::map<int, Answer> answers{};  ///< By world rank.
  bool mismatch = false;            ///< One is on its way, and says more than a timeout would.
};

/// Asks ranks where they stand with a late operation, and answers them. Their progress threads answer even when their
/// programs are stuck. The answers serve reports, and find mismatches; one that does not come decides nothing.
class Inquiries : Foundation {
 public:
  using Query = Queries<Inquiry>::Query;

  Inquiries(const Foundation& foundation, const HeldMessages& held_messages, const Sender& sender,
            Collectives& collectives)
      : Foundation(foundation), held_messages_(held_messages), sender_(sender), collectives_(collectives) {}

  const Query& open(Request& request, Inquiry::Scope scope);
  /// Null if none is open.
  [[nodiscard]] const Query* find(const Request& request) const {
    return queries_.contains(request.serial) ? &queries_.at(request.serial) : nullptr;
  }
  /// Makes do with the answers that have come, and gives them in the order of the channel's ranks.
  std::vector<Answer> close(const Request& request);
  void forget(const Request& request) { queries_.close(request.serial); }
  /// Returns its query if that is now complete.
  const Query* take_answer(int peer, const wire::Answer& answer);

  /// `elsewhere` is something that this rank waits for, if anything.
  template <class Question>
  void answer(int peer, const Question& question, const Request* elsewhere) {
    Answer own = answer_to(peer, question);
    if (own.standing == Standing::absent && peers_.leaving) own.standing = standing_of_leaver(peers_, context_.rank);
    // A rank that waits elsewhere, perhaps on a misspelt channel or another list of ranks, says where.
    if (own.standing == Standing::absent && peer != context_.rank && elsewhere != nullptr) {
      const std::string ranks = list_of_ranks(*elsewhere->channel, context_.size);
      own.note = title(*elsewhere) + (ranks.empty() ? "" : " of " + ranks);
    }
    outbox_.post(peer, wire::Answer{question.query, own.standing, own.note});
  }

 private:
  void ask(Query& query, int rank, const auto& question);
  void ask_other_end(Query& query, const MessageRequest& message);
  Answer answer_to(int peer, const wire::QuestionAboutCollective& question);
  [[nodiscard]] Answer answer_to(int peer, const wire::QuestionAboutReceive& question) const;
  [[nodiscard]] Answer answer_to(int peer, const wire::QuestionAboutSend& question) const;

  const HeldMessages& held_messages_;
  const Sender& sender_;
  Collectives& collectives_;
  Queries<Inquiry> queries_{context_, peers_, outbox_, {.most_unanswered = 256}};  ///< By the request's serial number.
};

}  // namespace towline
