#pragma once

#include <deque>
#include <map>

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
  Time asked{};
  Scope scope = Scope::all;
  std::vector<Answer> answers{};  ///< By rank.
  std::size_t missing = 0;
};

/// Asks ranks where they stand with a late operation, and answers them. Their progress threads answer even when their
/// programs are stuck. The answers serve reports, and find mismatches; one that does not come decides nothing.
class Inquiries {
 public:
  Inquiries(const Context& context, const Peers& peers, Outbox& outbox, Channels& channels,
            const HeldMessages& held_messages, const Sender& sender, Collectives& collectives)
      : context_(context),
        peers_(peers),
        outbox_(outbox),
        channels_(channels),
        held_messages_(held_messages),
        sender_(sender),
        collectives_(collectives) {}

  const Inquiry& open(Request& request, Inquiry::Scope scope);
  [[nodiscard]] bool is_open(const Request& request) const { return open_.contains(request.serial); }
  /// Makes do with the answers that have come.
  Inquiry close(const Request& request);
  void forget(const Request& request) { open_.erase(request.serial); }

  /// Takes a question. `elsewhere` is something that this rank waits for, if anything.
  void answer(int peer, const Envelope& question, const Request* elsewhere);
  /// Takes an answer. Returns its inquiry if that is now complete.
  const Inquiry* note_answer(int peer, const Envelope& envelope);

 private:
  /// A peer has one query open at a time, of several questions. One that is stopped thus gets no flood.
  struct Questions {
    std::deque<std::pair<std::uint64_t, std::size_t>> queued;  ///< An inquiry, and the peer's place in its answers.
    int open = 0;
  };

  void ask(Inquiry& inquiry, int rank);
  void send_query(int peer, Questions& questions);

  const Context& context_;
  const Peers& peers_;
  Outbox& outbox_;
  Channels& channels_;
  const HeldMessages& held_messages_;
  const Sender& sender_;
  Collectives& collectives_;
  std::unordered_map<std::uint64_t, Inquiry> open_;  ///< By the request's serial number.
  std::map<int, Questions> questions_;               ///< By peer.
};

}  // namespace towline
