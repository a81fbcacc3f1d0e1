#include "progress/operations/point_to_point.hpp"

#include "progress/request/report.hpp"

namespace towline {

bool PointToPoint::send(MessageRequest& request) {
  Transfer& transfer = request.transfer;
  transfer.peer = request.channel->world_rank(request.signature.rank);
  transfer.from = request.in.memory;
  transfer.bytes = request.in.bytes;
  if (request.channel_state().failure.from != no_sequence) {
    lifecycle_.fail(request);
  } else if (const std::string* evidence = loss_of(request)) {
    lifecycle_.fail(request, needs_lost_rank(request, *evidence));
  } else if (const auto why = absence_of(request)) {
    lifecycle_.fail(request, needs_absent_rank(request, request.signature.rank, *why, peers_));
  } else {
    name_channel(request);
    sender_.start(transfer);
  }
  if (transfer.route == Route::eager) lifecycle_.commit(request);
  return request.committed();
}

/// The receiver may never open this channel, as when one of the two has misspelt it, and its reports need the name.
void PointToPoint::name_channel(const MessageRequest& send) {
  std::vector<bool>& told = send.channel_state().naming.told;
  if (told.empty()) told.resize(send.channel->size());
  if (told[send.signature.rank]) return;
  told[send.signature.rank] = true;
  outbox_.post(send.transfer.peer, wire::ChannelName{.channel = send.channel->id, .name = send.channel->name});
}

void PointToPoint::handle(int /*peer*/, const wire::ChannelName& name) {
  ChannelState& channel = channels_[name.channel];
  if (channel.opened == nullptr) channel.naming.senders_name = name.name;
}

void PointToPoint::receive(MessageRequest& request) {
  matcher_.add(request);
  pair_all();
}

void PointToPoint::handle(int peer, const wire::Message& message) {
  const auto& [address, body] = message;
  ChannelState& channel = channels_[address.channel];
  MessageRequest* oldest = matcher_.find_receive(channel, address);
  if (!tombstones_.empty() && meets_tombstone(peer, message, oldest)) return;
  // The usual small message goes straight from its packet to a receive that is ready for it.
  if (body.eager() && oldest != nullptr && oldest->state() == RequestState::posted &&
      oldest->bucket->unexpected.empty() && lifecycle_.match(*oldest)) {
    oldest->post_hook.unlink();
    if (!accept(*oldest, peer, address, body)) return held_messages_.repay(peer, body);
    return receiver_.start(oldest->transfer, peer, body, address);
  }
  keep(channel, held_messages_.hold(peer, body, address));
  pair_all();
}

/// Leaves a message that has no receive waiting for one, or turns it away if none can come.
void PointToPoint::keep(ChannelState& channel, HeldMessage& message) {
  if (peers_.is_lost(message.peer) && !message.body.eager()) return drop(message);
  const bool closed = channel.use == ChannelState::Use::closed;
  const bool ending = channel.failure.verdict || peers_.leaving;
  // An eager message's send does not wait for us, so it outlasts a failure of its channel, and shutdown.
  if (closed || (ending && !message.body.eager())) {
    const Failure absent{closed ? Errc::closed : Errc::peer_left, {}};
    refuse(message.peer, message.body, channel.failure.verdict ? *channel.failure.verdict : absent);
    return drop(message);
  }
  if (channel.failure.verdict) held_messages_.repay_early(message);
  matcher_.add(channel, message);
}

void PointToPoint::pair_all() {
  while (Bucket* bucket = matcher_.next()) {
    MessageRequest& receive = bucket->posted.front();
    if (bucket->unexpected.empty()) {
      fail_if_hopeless(receive);
    } else {
      pair(receive, *bucket->unexpected.front().held);
    }
  }
}

void PointToPoint::pair(MessageRequest& receive, HeldMessage& message) {
  if (!lifecycle_.match(receive)) return;
  if (!accept(receive, message.peer, message.address, message.body)) return drop(message);
  const bool commits_at_once = message.body.eager() && !receive.gated();
  const bool revocable = !commits_at_once && (receive.timer.timeout != never || message.body.revocable);
  if (!revocable) {
    matcher_.remove(receive);
    matcher_.remove(receive.channel_state(), message);
  }
  lifecycle_.wake(receive);  // A listener can be late from now on.
  receiver_.start(receive.transfer, message);
  if (receive.committed()) remove_pair(receive);
}

void PointToPoint::remove_pair(MessageRequest& receive) {
  matcher_.remove(receive);
  if (receive.transfer.held != nullptr) matcher_.remove(receive.channel_state(), *receive.transfer.held);
}

/// Opens the transfer of a matched receive. If the message does not fit, it fails the receive and returns false.
bool PointToPoint::accept(MessageRequest& receive, int peer, const wire::Address& address, const wire::Body& body) {
  receive.status = {.source = address.source, .tag = address.tag, .bytes = body.bytes};
  receive.number = address.number;
  Transfer& transfer = receive.transfer;
  transfer.peer = peer;
  transfer.to = receive.out.memory;
  transfer.bytes = body.bytes;

  const auto turn_down = [&](Errc code, const std::string& reason) {
    if (!body.eager()) outbox_.post(peer, wire::Receipt{body.id});
    lifecycle_.fail(receive,
                    Failure{code, fmt::format("{}: the message from rank {} with tag {} has {} bytes, but {}",
                                              title(receive), address.source, address.tag, body.bytes, reason)});
    return false;
  };
  const Type type = receive.signature.type;
  const Type sent = address.type;
  if (sent != type && body.bytes > 0 && !are_compatible(sent, type)) {
    return turn_down(Errc::mismatch,
                     fmt::format("they were sent as {}, and this receive takes {}", name_of(sent), name_of(type)));
  }
  if (!receive.storage) {
    const std::size_t room = receive.out.bytes;
    if (body.bytes > room) return turn_down(Errc::truncated, fmt::format("the buffer holds {} bytes", room));
  } else {
    const std::size_t each = receive.storage->element_bytes();
    if (body.bytes % each != 0)
      return turn_down(Errc::mismatch, fmt::format("that is no whole number of elements of {} bytes", each));
    const std::size_t limit = context_.config.max_message_bytes;
    if (body.bytes > limit) return turn_down(Errc::limit, fmt::format("TOWLINE_MAX_MESSAGE_BYTES is {}", limit));
    try {
      transfer.to = {receive.storage->reserve(receive.status)};
    } catch (const std::bad_alloc&) {
      return turn_down(Errc::limit, "there is not enough memory for it");
    }
  }
  lifecycle_.open(transfer);
  return true;
}

bool PointToPoint::advance(MessageRequest& request) {
  if (request.committed() && request.post_hook.is_linked()) unpost(request);
  if (request.buffer_users > 0) return false;
  if (request.state() != RequestState::unmatching) return true;
  request.transfer = {.request = &request};
  request.status = {};
  lifecycle_.post_again(request);
  receive(request);
  return false;
}

void PointToPoint::unpost(MessageRequest& receive) {
  if (!receive.post_hook.is_linked()) return;
  remove_pair(receive);
  pair_all();
}

void PointToPoint::stop(MessageRequest& request, const Fault& fault) {
  Transfer& transfer = request.transfer;
  if (request.kind() == Kind::send) {
    if (!transfer.open) return;
    if (fault.rolls_back) return sender_.withdraw(transfer, std::nullopt);
    if (fault.failure) return sender_.withdraw(transfer, fault.failure);
    return sender_.stop(transfer);  // The receiver hears of the channel's failure by itself.
  }
  if (transfer.held != nullptr && (fault.rolls_back || transfer.held->body.eager()))
    keep(request.channel_state(), Receiver::detach(transfer));
  unpost(request);
  if (transfer.open) receiver_.stop(transfer, fault.failure ? &*fault.failure : nullptr);
  pair_all();
}

void PointToPoint::handle(int peer, const wire::Withdraw& withdraw) {
  HeldMessage* message = held_messages_.find(peer, withdraw.id);
  if (message == nullptr) return;
  if (!withdraw.failure) {
    roll_back(*message);
  } else if (message->taker != nullptr) {
    lifecycle_.fail(*message->taker->request, withdraw.failure);
    drop(Receiver::detach(*message->taker));
  } else {
    // The sender did its part, so its receiver will come, and must not be left waiting.
    message->failure = std::make_unique<Failure>(*withdraw.failure);
    keep(channels_[message->address.channel], *message);
    pair_all();
  }
}

bool PointToPoint::can_roll_back(const MessageRequest& receive) const {
  if (receive.committed() || !keeps_its_place(receive)) return false;
  const bool under_way = receive.transfer.held != nullptr && receive.transfer.started_bytes > 0;
  // A silent sender would have been declared lost by then, so only a stalled GPU can be the cause of such a wait.
  const Time stalled = saturating_add(context_.config.lost_after, context_.config.abort_after);
  return !under_way || context_.now - receive.timer.restarted >= stalled;
}

bool PointToPoint::recall(HeldMessage& message, bool insists) {
  if (message.taker != nullptr) {
    const MessageRequest& receive = *message.taker->request->as_message();
    const bool either_gated = receive.transfer.route == Route::undecided;
    if (!receive.draining() && !can_roll_back(receive) && !(insists && either_gated)) return false;
  }
  roll_back(message);
  return true;
}

/// Undoes a rendezvous message. Its receive, if it has one, keeps its place, unless later ones may have gone ahead.
void PointToPoint::roll_back(HeldMessage& message) {
  if (Transfer* transfer = message.taker) {
    MessageRequest& receive = *transfer->request->as_message();
    if (receive.draining()) return;  // It has refused the message, and drops it with its last chunk.
    Receiver::detach(*transfer);
    if (keeps_its_place(receive)) {
      lifecycle_.unmatch(receive);
      matcher_.add(receive);
      receiver_.stop(*transfer, nullptr);
    } else {
      lifecycle_.fail(receive,
                      Failure{Errc::aborted, title(receive) + ": its sender gave up the message that it matched"});
    }
  }
  drop(message);
  pair_all();
}

void PointToPoint::drop(HeldMessage& message) {
  matcher_.remove(channels_[message.address.channel], message);
  held_messages_.drop(message);
}

void PointToPoint::review(ChannelState& channel) {
  const Links& unexpected = channel.matching.everything.unexpected;
  for (auto next = unexpected.begin(); next != unexpected.end();) {
    HeldMessage& message = *next->held;
    ++next;  // `keep` may drop it.
    if (message.taker == nullptr) keep(channel, message);
  }
  const bool closed = channel.use == ChannelState::Use::closed;
  if (closed) tombstones_.forget(channel.id);
  for (Request& each : channel.live) {
    if (each.as_message() == nullptr) continue;
    MessageRequest& request = *each.as_message();
    const HeldMessage* message = request.transfer.held;
    if (request.posted()) {
      if (closed && !channel.failure.verdict) {
        lifecycle_.fail(request, closed_here(request));
      } else {
        matcher_.recheck(*request.bucket);
      }
    } else if (const std::string* evidence = request.draining() ? nullptr : loss_of(request)) {
      lifecycle_.fail(request, needs_lost_rank(request, *evidence));
    } else if (request.draining()) {
      lifecycle_.wake(request);  // It may have been waiting for the verdict.
    } else if (channel.failure.verdict && !request.committed() && (message == nullptr || !message->body.eager())) {
      lifecycle_.fail(request, *channel.failure.verdict);
    }
  }
  pair_all();
}

std::size_t PointToPoint::drop_unexpected(ChannelState& channel) {
  std::size_t count = 0;
  for (; !channel.matching.everything.unexpected.empty(); ++count)
    drop(*channel.matching.everything.unexpected.front().held);
  return count;
}

/// Why the rank at the other end will submit nothing more here, if so.
std::optional<Errc> PointToPoint::absence_of(const MessageRequest& request) const {
  if (request.signature.rank == any_source) return std::nullopt;
  const int peer = request.channel->world_rank(request.signature.rank);
  if (request.channel_state().is_closed_by(peer)) return Errc::closed;
  return peers_.has_left(peer) ? std::optional(Errc::peer_left) : std::nullopt;
}

/// The evidence, if the request needs a rank that is lost.
const std::string* PointToPoint::loss_of(const MessageRequest& request) const {
  if (peers_.lost.empty()) return nullptr;
  const Transfer& transfer = request.transfer;
  int peer = transfer.peer;
  if (is_receive(request.kind()) && request.posted()) {
    const int source = request.signature.rank;
    if (source == any_source) return peers_.own_loss ? &*peers_.own_loss : nullptr;
    peer = request.channel->world_rank(source);
  } else if (const bool unsent = request.kind() == Kind::send && !request.committed();
             !unsent && !transfer.needs_peer()) {
    return nullptr;
  }
  const auto found = peers_.lost.find(peer);
  return found != peers_.lost.end() ? &found->second : nullptr;
}

/// A receive ends with its named sender. One from any rank ends with this rank, but only after all that was sent.
void PointToPoint::greet_senders(const MessageRequest& receive) {
  if (std::ssize(peers_.met) == context_.size) return;
  if (receive.signature.rank != any_source) return outbox_.greet(receive.channel->world_rank(receive.signature.rank));
  if (!peers_.leaving) return;
  for (const int member : *receive.channel->members) outbox_.greet(member);
}

/// For a receive that no message here fits.
void PointToPoint::fail_if_hopeless(MessageRequest& receive) {
  const ChannelState& channel = receive.channel_state();
  greet_senders(receive);
  if (channel.failure.verdict) {
    lifecycle_.fail(receive, *channel.failure.verdict);
  } else if (channel.use == ChannelState::Use::closed) {
    lifecycle_.fail(receive, closed_here(receive));
  } else if (const std::string* evidence = loss_of(receive)) {
    lifecycle_.fail(receive, needs_lost_rank(receive, *evidence));
  } else if (const auto why = absence_of(receive); peers_.leaving && (peers_.all_came || why)) {
    lifecycle_.fail(receive,
                    Failure{Errc::shutdown, title(receive) + " was still unmatched when the runtime shut down"});
  } else if (why) {
    lifecycle_.fail(receive, needs_absent_rank(receive, receive.signature.rank, *why, peers_));
  }
}

/// Uses up the first tombstone that fits and is older than `rival`. Returns whether the message was turned away, which
/// an eager one never is: its send has succeeded.
bool PointToPoint::meets_tombstone(int peer, const wire::Message& message, const Request* rival) {
  const std::optional<Failure> failure =
      tombstones_.take(message.address, rival != nullptr ? rival->serial : no_sequence);
  if (!failure || message.body.eager()) return false;
  refuse(peer, message.body, *failure);
  return true;
}

void PointToPoint::refuse(int peer, const wire::Body& body, const Failure& failure) {
  if (!body.eager()) outbox_.post(peer, wire::Refuse{body.id, failure});
}

}  // namespace towline
