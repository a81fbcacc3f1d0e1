#include "progress/reporting/inquiries.hpp"

namespace towline {

constexpr int questions_per_query = 256;

const Inquiry& Inquiries::open(Request& request, Inquiry::Scope scope) {
  const Channel& channel = *request.channel;
  Inquiry& inquiry = open_[request.serial] = {.request = &request, .asked = context_.now, .scope = scope};
  if (request.run == nullptr) {
    const int rank = request.transfer.held != nullptr ? request.message.status.source : request.signature.rank;
    if (request.gated()) {
      inquiry.answers.push_back({channel.rank, standing_of(request)});
    } else if (request.kind() != Kind::mpi_call && rank != any_source) {
      ask(inquiry, rank);
    }
    return inquiry;
  }
  for (int rank = 0; rank < channel.size(); ++rank) {
    const int distance = std::abs(rank - channel.rank);
    if (scope == Inquiry::Scope::neighbours && distance > 1 && distance < channel.size() - 1) continue;
    if (rank == channel.rank) {
      inquiry.answers.push_back({rank, standing_of(request)});
    } else {
      ask(inquiry, rank);
    }
  }
  return inquiry;
}

void Inquiries::ask(Inquiry& inquiry, int rank) {
  const int peer = inquiry.request->channel->world_rank(rank);
  Questions& questions = questions_[peer];
  // A program that polls would otherwise pile up questions for as long as the peer is stopped.
  while (!questions.queued.empty() && !open_.contains(questions.queued.front().first)) questions.queued.pop_front();
  questions.queued.emplace_back(inquiry.request->serial, inquiry.answers.size());
  inquiry.answers.push_back({rank});
  ++inquiry.missing;
  send_query(peer, questions);
}

void Inquiries::send_query(int peer, Questions& questions) {
  for (; questions.open < questions_per_query && !questions.queued.empty(); questions.queued.pop_front()) {
    const auto [serial, index] = questions.queued.front();
    const auto found = open_.find(serial);
    if (found == open_.end()) continue;
    const Request& request = *found->second.request;
    const HeldMessage* matched = request.transfer.held;
    Envelope question = addressed(Verb::question, request);
    Header& header = question.header;
    if (!header.collective) header.place = matched != nullptr ? matched->envelope.header.id : request.transfer.id;
    header.detail = header.collective ? found->second.scope == Inquiry::Scope::all : matched != nullptr;
    header.id = serial;
    header.bytes = index;
    outbox_.post(peer, question);
    ++questions.open;
  }
}

Inquiry Inquiries::close(const Request& request) {
  Inquiry inquiry = std::move(open_.extract(request.serial).mapped());
  const bool had_time = context_.now - inquiry.asked >= report_wait;
  for (Answer& answer : inquiry.answers) {
    const bool heard = peers_.heard_since(request.channel->world_rank(answer.rank), inquiry.asked);
    if (answer.standing == Standing::silent && (heard || !had_time)) answer.standing = Standing::unasked;
    // Its message may have come since it asked.
    if (request.transfer.held != nullptr && answer.standing == Standing::absent)
      answer = {answer.rank, Standing::running};
  }
  return inquiry;
}

void Inquiries::answer(int peer, const Envelope& question, const Request* elsewhere) {
  const Header& header = question.header;
  Standing standing = peers_.leaving ? Standing::leaving : Standing::absent;
  std::string note;
  if (!header.collective && header.detail != 0) {
    const Transfer* send = sender_.find(header.place);
    standing = send != nullptr ? standing_of(*send->request) : Standing::running;
  } else if (!header.collective) {
    const HeldMessage* held = held_messages_.find(peer, header.place);
    if (held != nullptr && held->taker != nullptr) standing = standing_of(*held->taker->request);
  } else if (Request* mine = collectives_.find(header.channel, header.place)) {
    standing = collectives_.agrees(*mine, question) ? standing_of(*mine) : Standing::different;
    if (standing == Standing::different) note = describe(mine->signature, mine->text);
    // A rank whose turn came first reports it.
    const Channel& channel = *mine->channel;
    if (header.detail != 0 && header.source < channel.rank && context_.tree.is_large(channel.size()))
      mine->lateness = Request::Lateness::reported;
  } else if (header.place < channels_[header.channel].next_sequence) {
    standing = Standing::running;
  }
  // A rank that waits elsewhere, perhaps on a misspelt channel, says where.
  if (standing == Standing::absent && peer != context_.rank && elsewhere != nullptr) note = title(*elsewhere);
  const Header reply{
      .verb = Verb::answer, .detail = static_cast<std::uint8_t>(standing), .id = header.id, .bytes = header.bytes};
  outbox_.post(peer, {.header = reply, .text = note});
}

const Inquiry* Inquiries::note_answer(int peer, const Envelope& envelope) {
  Questions& questions = questions_[peer];
  if (--questions.open == 0) send_query(peer, questions);

  const auto found = open_.find(envelope.header.id);
  if (found == open_.end()) return nullptr;
  Inquiry& inquiry = found->second;
  if (envelope.header.bytes >= inquiry.answers.size()) return nullptr;
  Answer& answer = inquiry.answers[envelope.header.bytes];
  if (inquiry.request->channel->world_rank(answer.rank) != peer || answer.standing != Standing::silent) return nullptr;

  answer = {answer.rank, static_cast<Standing>(envelope.header.detail), std::string(envelope.text)};
  // A mismatch is on its way, and says more than a timeout would.
  if (answer.standing == Standing::different) return nullptr;
  return --inquiry.missing == 0 ? &inquiry : nullptr;
}

}  // namespace towline
