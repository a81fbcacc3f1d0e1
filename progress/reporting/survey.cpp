#include "progress/reporting/survey.hpp"

#include "progress/base/utf8.hpp"
#include "progress/reporting/near_misses.hpp"
#include "progress/reporting/stall_report.hpp"

namespace towline {
namespace {

// A snapshot stays small, whatever the program has open.
constexpr std::size_t most_waits = 32;
constexpr std::size_t most_looked_at = 4096;  ///< Of one channel's requests, or one once there are that many in all.
constexpr std::size_t most_counts = 512;
constexpr std::size_t most_failed = 8;
constexpr std::size_t most_listeners = 2;

bool is_idle_listener(const Request& request) { return request.timer.listens && request.posted(); }

std::string packed_snapshot_of_leaver(bool unwinding) {
  Snapshot snapshot;
  snapshot.leaving = true;
  snapshot.unwinding = unwinding;
  return pack(snapshot);
}

}  // namespace

Wait wait_of(const Request& request, const Context& context) {
  const Channel& channel = *request.channel;
  Wait wait{.kind = request.kind(),
            .standing = request.draining() ? Standing::failing : standing_of(request),
            .awaited = request.awaited(),
            .channel = channel.id,
            .waited = context.now - request.timer.start,
            .channel_name = channel.name,
            .call = describe(request.signature, request.text),
            .subgroup = list_of_ranks(channel, context.size)};
  if (const CollectiveRequest* collective = request.as_running()) {
    wait.sequence = collective->sequence;
    if (channel.size() < context.size) wait.members = *channel.members;
  }
  const MessageRequest* message = request.as_message();
  if (message == nullptr) return wait;
  const bool has_message = message->transfer.held != nullptr;
  const int rank = has_message ? message->status.source : request.signature.rank;
  wait.peer = rank != any_source ? channel.world_rank(rank) : rank;
  wait.tag = has_message ? message->status.tag : request.signature.tag;
  wait.matched = has_message || row_of(request.state()).phase == Phase::moving;
  return wait;
}

Snapshot Survey::snapshot() const {
  Snapshot mine;
  mine.leaving = peers_.leaving;
  mine.unwinding = peers_.unwinding.contains(context_.rank);
  mine.quiet = meter_.quiet();
  mine.pending = lifecycle_.pending;
  mine.rates = meter_.rates();
  mine.stays = meter_.stays();
  const auto with_near_misses = [this](const Request& request) {
    Wait wait = wait_of(request, context_);
    wait.near_misses = near_misses_of(request, channels_);
    return wait;
  };
  std::vector<const Request*> pending;
  channels_.each([&](const ChannelState& channel) {
    if (channel.collectives.submitted > 0 && mine.counts.size() < most_counts)
      mine.counts.push_back({channel.id, channel.collectives.submitted});
    if (channel.failure.verdict && channel.opened != nullptr && channel.use == ChannelState::Use::open &&
        mine.failed.size() < most_failed)
      mine.failed.push_back({channel.opened->name, std::string(head_of(channel.failure.verdict->text, 1500))});
    if (const Request* oldest = collectives_.find(channel.id, channel.collectives.succeeded)) pending.push_back(oldest);
    std::size_t looked_at = 0;
    for (auto next = channel.live.begin();
         next != channel.live.end() && looked_at++ < (pending.size() < most_looked_at ? most_looked_at : 1); ++next) {
      if (!is_idle_listener(*next)) {
        if (next->as_running() == nullptr) pending.push_back(&*next);
      } else if (mine.listeners.size() < most_listeners) {
        mine.listeners.push_back(with_near_misses(*next));
      }
    }
  });
  mine.partial = pending.size() > most_waits;
  const auto end = pending.begin() + static_cast<std::ptrdiff_t>(std::min(pending.size(), most_waits));
  std::partial_sort(pending.begin(), end, pending.end(), [](auto* a, auto* b) { return a->serial < b->serial; });
  for (auto next = pending.begin(); next != end; ++next) mine.waits.push_back(with_near_misses(**next));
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
  auto& query = queries_.open(0, std::vector<Reply>(context_.size));
  query.state[context_.rank] = {Standing::running, packed_snapshot()};
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer != context_.rank && !peers_.has_parted(peer)) queries_.ask(query, peer, wire::SnapshotQuestion{});
  }
}

void Survey::handle(int peer, const wire::SnapshotQuestion& question) {
  for (std::string_view rest = packed_snapshot(); !rest.empty();) {
    const std::string_view bytes = rest.substr(0, wire::max_text_bytes);
    rest.remove_prefix(bytes.size());
    outbox_.post(peer, wire::SnapshotPart{.query = question.query, .bytes = bytes, .last = rest.empty()});
  }
}

void Survey::handle(int peer, const wire::SnapshotPart& part) {
  auto* query = part.last ? queries_.take_answer(peer, part.query) : queries_.find(peer, part.query);
  if (query == nullptr) return;
  query->state[peer].snapshot += part.bytes;
  if (part.last) query->state[peer].standing = Standing::running;
}

void Survey::conclude() {
  auto& query = queries_.at(0);
  std::vector<Reply> replies = std::move(query.state);
  // At the very end of shutdown this rank can ask no more, so silence means nothing.
  for (const int peer : query.awaited)
    replies[peer].standing = outbox_.closed() ? Standing::unasked : standing_without_answer(peers_, peer, query.asked);
  for (int peer = 0; peer < context_.size; ++peer) {
    if (peer != context_.rank && peers_.has_parted(peer))
      replies[peer] = {Standing::running, packed_snapshot_of_leaver(peers_.unwinding.contains(peer))};
  }
  queries_.close(0);
  for (const Done& done : std::exchange(askers_, {})) done(replies);
}

}  // namespace towline
