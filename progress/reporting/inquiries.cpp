#include "progress/reporting/inquiries.hpp"

namespace towline {

void Inquiries::ask(Query& query, int rank, const auto& question) {
  const int peer = query.state.request->channel->world_rank(rank);
  query.state.answers[peer] = {.rank = rank};
  if (peers_.has_parted(peer)) {
    query.state.answers[peer].standing = standing_of_leaver(peers_, peer);
    return;
  }
  queries_.ask(query, peer, question);
}

const Inquiries::Query& Inquiries::open(Request& request, Inquiry::Scope scope) {
  const Channel& channel = *request.channel;
  Query& query = queries_.open(request.serial, {.request = &request, .scope = scope});
  const CollectiveRequest* collective = request.as_running();
  if (collective != nullptr || request.gated()) {
    query.state.answers[context_.rank] = {channel.rank, standing_of(request)};
  } else if (const MessageRequest* message = request.as_message()) {
    ask_other_end(query, *message);
  }
  if (collective == nullptr) return query;

  const wire::QuestionAboutCollective question{.call = collective->call(),
                                               .asks_all_ranks = scope == Inquiry::Scope::all};
  for (int rank = 0; rank < channel.size(); ++rank) {
    const int distance = std::abs(rank - channel.rank);
    const bool is_neighbour = distance == 1 || distance == channel.size() - 1;
    if (distance > 0 && (is_neighbour || question.asks_all_ranks)) ask(query, rank, question);
  }
  return query;
}

void Inquiries::ask_other_end(Query& query, const MessageRequest& message) {
  const int named = message.signature.rank;
  if (message.kind() == Kind::send) {
    ask(query, named, wire::QuestionAboutReceive{.id = message.transfer.id});
  } else if (const HeldMessage* matched = message.transfer.held) {
    ask(query, matched->address.source, wire::QuestionAboutSend{.id = matched->body.id});
  } else if (named != any_source) {
    ask(query, named, wire::QuestionAboutSend{});
  }
}

const Inquiries::Query* Inquiries::take_answer(int peer, const wire::Answer& answer) {
  Query* query = queries_.take_answer(peer, answer.query);
  if (query == nullptr) return nullptr;
  Inquiry& inquiry = query->state;
  inquiry.answers[peer].standing = answer.standing;
  inquiry.answers[peer].note = answer.note;
  inquiry.mismatch |= answer.standing == Standing::different;
  return query->complete() && !inquiry.mismatch ? query : nullptr;
}

std::vector<Answer> Inquiries::close(const Request& request) {
  const Query& query = queries_.at(request.serial);
  const bool had_time = context_.now - query.asked >= report_wait;
  const bool has_message = request.as_message() != nullptr && request.as_message()->transfer.held != nullptr;
  std::vector<Answer> answers;
  for (auto [peer, answer] : query.state.answers) {
    if (query.awaited.contains(peer))
      answer.standing = had_time ? standing_without_answer(peers_, peer, query.asked) : Standing::unasked;
    // The message has come since the question.
    if (has_message && answer.standing == Standing::absent) answer = {answer.rank, Standing::running};
    answers.push_back(std::move(answer));
  }
  queries_.close(request.serial);
  std::ranges::sort(answers, {}, &Answer::rank);
  return answers;
}

Answer Inquiries::answer_to(int /*peer*/, const wire::QuestionAboutCollective& question) {
  const wire::CollectiveCall& call = question.call;
  CollectiveRequest* own = collectives_.find(call.channel, call.sequence);
  if (own == nullptr) {
    const bool finished = call.sequence < channels_[call.channel].collectives.submitted;
    return {.standing = finished ? Standing::running : Standing::absent};
  }
  // In a large channel the asker's turn came first, so its report stands for this rank's.
  const Channel& channel = *own->channel;
  if (question.asks_all_ranks && call.source < channel.rank && context_.tree.is_large(channel.size()))
    own->timer.lateness = Timer::Lateness::reported;
  if (collectives_.agrees(*own, call)) return {.standing = standing_of(*own)};
  return {.standing = Standing::different, .note = describe(own->signature, own->text)};
}

Answer Inquiries::answer_to(int peer, const wire::QuestionAboutReceive& question) const {
  const HeldMessage* held = held_messages_.find(peer, question.id);
  const bool matched = held != nullptr && held->taker != nullptr;
  return {.standing = matched ? standing_of(*held->taker->request) : Standing::absent};
}

Answer Inquiries::answer_to(int /*peer*/, const wire::QuestionAboutSend& question) const {
  if (!question.id) return {.standing = Standing::absent};
  const Transfer* send = sender_.find(*question.id);
  return {.standing = send != nullptr ? standing_of(*send->request) : Standing::running};
}

}  // namespace towline
