#include "progress/reporting/survey.hpp"

#include "progress/base/utf8.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {
namespace {

// A snapshot stays small, whatever the program has open.
constexpr std::size_t most_waits = 32;
constexpr std::size_t most_looked_at = 4096;  ///< Of one channel's requests, or one once there are that many in all.
constexpr std::size_t most_counts = 512;
constexpr std::size_t most_failed = 8;

bool is_idle_listener(const Request& request) { return request.listens && request.posted(); }

}  // namespace

Wait wait_of(const Request& request, const Context& context) {
  const Channel& channel = *request.channel;
  Wait wait{.kind = request.kind(),
            .standing = request.draining() ? Standing::failing : standing_of(request),
            .awaited = request.awaited(),
            .channel = channel.id,
            .sequence = request.sequence,
            .waited = context.now - request.start,
            .channel_name = channel.name,
            .call = describe(request.signature, request.text)};
  if (request.run != nullptr && channel.size() < context.size) wait.members = *channel.members;
  if (!is_point_to_point(request.kind())) return wait;
  const bool has_message = request.transfer.held != nullptr;
  const int rank = has_message ? request.message.status.source : request.signature.rank;
  wait.peer = rank != any_source ? channel.world_rank(rank) : rank;
  wait.tag = has_message ? request.message.status.tag : request.signature.tag;
  wait.matched = has_message || row_of(request.state()).phase == Phase::moving;
  return wait;
}

Snapshot Survey::snapshot() const {
  Snapshot mine;
  mine.leaving = peers_.leaving;
  mine.pending = lifecycle_.pending;
  mine.rates = meter_.rates();
  mine.stays = meter_.stays();
  std::vector<const Request*> pending;
  channels_.each([&](const ChannelState& channel) {
    if (channel.next_sequence > 0 && mine.counts.size() < most_counts)
      mine.counts.push_back({channel.id, channel.next_sequence});
    if (channel.verdict && channel.opened != nullptr && channel.use == ChannelState::Use::open &&
        mine.failed.size() < most_failed)
      mine.failed.push_back({channel.opened->name, std::string(head_of(channel.verdict->text, 1500))});
    if (const Request* oldest = collectives_.find(channel.id, channel.succeeded)) pending.push_back(oldest);
    std::size_t looked_at = 0;
    for (auto next = channel.live.begin();
         next != channel.live.end() && looked_at++ < (pending.size() < most_looked_at ? most_looked_at : 1); ++next) {
      if (next->run == nullptr && !is_idle_listener(*next)) pending.push_back(&*next);
    }
  });
  mine.partial = pending.size() > most_waits;
  const auto end = pending.begin() + static_cast<std::ptrdiff_t>(std::min(pending.size(), most_waits));
  std::partial_sort(pending.begin(), end, pending.end(), [](auto* a, auto* b) { return a->serial < b->serial; });
  for (auto next = pending.begin(); next != end; ++next) mine.waits.push_back(wait_of(**next, context_));
  if (peers_.leaving) mine.waits.push_back({.waited = context_.now - peers_.left_at, .call = "shutdown"});
  return mine;
}

/// A snapshot that was much work serves for a while, so that surveys take a few percent of the time at most.
const std::string& Survey::packed_snapshot() {
  if (context_.now < fresh_until_) return packed_;
  fresh_until_ = context_.now +
                 std::chrono::microseconds(2) *
                     std::min<std::int64_t>(static_cast<std::int64_t>(channels_.size() + lifecycle_.pending), 500'000);
  return packed_ = pack(snapshot());
}

void Survey::ask(Done done) {
  askers_.push_back(std::move(done));
  if (askers_.size() > 1) return;
  ++round_;
  asked_ = context_.now;
  replies_.assign(context_.size, {});
  replies_[context_.rank] = {Standing::running, packed_snapshot()};
  missing_ = context_.size - 1;
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer != context_.rank) put_question(peer);
  }
}

void Survey::put_question(int peer) {
  if (owing_.insert(peer).second) outbox_.post(peer, {{.verb = Verb::survey, .id = round_}});
}

void Survey::handle(int peer, const Envelope& envelope) {
  const Header& header = envelope.header;
  if (header.verb == Verb::survey) {
    for (std::string_view rest = packed_snapshot(); !rest.empty();) {
      const std::string_view part = rest.substr(0, max_text_bytes);
      rest.remove_prefix(part.size());
      outbox_.post(peer, {.header = {.verb = Verb::snapshot, .place = rest.size(), .id = header.id}, .text = part});
    }
    return;
  }
  const bool current = !idle() && header.id == round_;
  if (current) replies_[peer].snapshot += envelope.text;
  if (header.place > 0) return;
  owing_.erase(peer);
  if (current) {
    replies_[peer].standing = Standing::running;
    --missing_;
  }
  if (!current && !idle()) put_question(peer);
}

void Survey::conclude() {
  for (int peer = 0; peer < std::ssize(replies_); ++peer) {
    // At the very end a rank answers no more, and this one can ask no more.
    const bool alive = peers_.heard_since(peer, asked_) || outbox_.closed();
    if (replies_[peer].standing == Standing::silent && alive) replies_[peer].standing = Standing::unasked;
  }
  const std::vector<Reply> replies = std::exchange(replies_, {});
  for (const Done& done : std::exchange(askers_, {})) done(replies);
}

}  // namespace towline
