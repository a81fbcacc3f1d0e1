#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <towline/buffer.hpp>
#include <towline/detail/call.hpp>
#include <towline/detail/export.hpp>
#include <towline/future.hpp>
#include <towline/message.hpp>
#include <towline/options.hpp>

namespace towline {

namespace detail {
class Core;
struct Channel;
struct Access;
}  // namespace detail

/// A channel: a list of ranks with an order of operations of its own. The handle is cheap to copy, and every member is
/// safe from any thread. No member waits for a peer or a kernel.
///
/// Data is a contiguous range of trivially copyable elements, or a `Buffer`, in host or CUDA memory.
///
/// Buffers belong to an operation until its future is ready. But whatever is submitted on a channel waits for that
/// channel's earlier collectives on its buffers, and a collective for its earlier messages on them too. Collectives
/// need the same order on all ranks within a channel, and no order between channels. `in` may be this rank's own slice
/// of `out`, or the reverse; no other overlap is allowed. What only a root uses may be empty on the other ranks.
class TOWLINE_API Comm {
 public:
  /// An empty handle, to be assigned later.
  Comm() = default;
  Comm(const Comm&) = default;
  Comm(Comm&&) noexcept = default;
  Comm& operator=(Comm other) noexcept {
    core_.swap(other.core_);
    channel_.swap(other.channel_);
    return *this;
  }
  ~Comm() = default;

  /// False for an empty handle, whose other members throw.
  [[nodiscard]] bool valid() const noexcept { return core_ != nullptr; }
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// The path from the world to this channel, as reports show it: "world/layer 3".
  [[nodiscard]] const std::string& name() const;

  /// The same ranks in an order of their own. Equal names are one channel. It costs no communication.
  [[nodiscard]] Comm channel(std::string_view name) const;
  /// A channel of some of these ranks, numbered in the order given. Only its members call this.
  [[nodiscard]] Comm subgroup(const Integers& ranks, std::string_view name) const;
  /// The same channel, which this rank's reports and traces call `title`, unless that is empty or the channel is open
  /// already. Ranks need not agree on it.
  [[nodiscard]] Comm subgroup(const Integers& ranks, std::string_view name, std::string_view title) const;

  /// The subgroup of this channel's ranks that have this rank's host name, in their order. It costs no communication.
  [[nodiscard]] Comm node() const;

  /// A collective. The ranks of each color get a new channel, ordered by `key` and then by rank. A rank with a negative
  /// color gets an empty handle.
  [[nodiscard]] Future<Comm> split(int color, int key, const Options& options = {}) const;

  /// A new channel of this one's ranks that are neither lost nor have shut down, in their order. All of them call it,
  /// and all get the same ranks. One that dies too late to be left out fails the new channel: call it again on that.
  ///
  /// A rank that is lost but not known to be dead may be running behind a broken link. So it fails with `peer_lost`
  /// unless the survivors outnumber such ranks, or are as many and include the first of them all.
  [[nodiscard]] Future<Comm> survivors() const;

  /// Fails the channel on all its ranks with `Errc::aborted`, the reason and this rank's number, as a failed collective
  /// does. A collective that some rank has finished still succeeds everywhere. The reason is cut to 1,024 bytes.
  void abort(std::string_view reason) const;
  /// This rank is done with the channel, for good. Its pending sends and collectives finish. Its unmatched receives and
  /// later calls fail with `Errc::closed`, and so do the peers' operations that need more of it. Messages for it are
  /// dropped. Later calls of this and of `abort` do nothing.
  void close() const;

  /// May wait for its receive, however small the data. Messages to one rank match in the order they were submitted.
  /// A container that is passed as an rvalue belongs to the operation, at the cost of an allocation.
  template <detail::Sendable R>
  Future<void> send(R&& data, int to, const Options& options = {}) const {
    if constexpr (detail::outlives_the_call<R>) {
      return submit({.kind = Kind::send, .in = elements(data), .rank = to}, options);
    } else {
      auto owner = std::make_shared<std::remove_cvref_t<R>>(std::forward<R>(data));
      Future<void> sent =
          submit<void>({.kind = Kind::send, .in = elements(*owner), .rank = to, .owns_buffers = true}, options);
      detail::keep_alive_until(detail::state_of(sent), std::move(owner));
      return sent;
    }
  }

  /// Receives a message of at most the size of `data`. `from` may be `any_source`, and the tag `any_tag`.
  template <detail::Output R>
  Future<Status> recv(R&& data, int from, const Options& options = {}) const {
    return submit<Status>({.kind = Kind::recv, .out = elements(data), .rank = from}, options);
  }

  /// Receives a message of any size up to `Config::max_message_bytes`, into host memory that it allocates.
  Future<Message> recv_message(int from, const Options& options = {}) const {
    return receive_whole<std::byte>(Kind::recv_message, from, options);
  }

  /// The same, as a vector of `T`. It fails with `mismatch` unless the message is a whole number of those.
  template <detail::Element T>
  Future<MessageOf<T>> recv_vector(int from, const Options& options = {}) const {
    return receive_whole<T>(Kind::recv_vector, from, options);
  }

  /// Ready once every rank has called it, and has finished the channel's earlier collectives. Even if a rank is lost
  /// meanwhile, it succeeds on all the survivors or on none.
  Future<void> barrier(const Options& options = {}) const { return submit({.kind = Kind::barrier}, options); }

  /// Copies the root's `data` to every rank's.
  template <detail::Output R>
  Future<void> broadcast(R&& data, int root, const Options& options = {}) const {
    return submit({.kind = Kind::broadcast, .out = elements(data), .rank = root}, options);
  }

  /// Combines `data` element by element, in place. Every rank gets the same bits.
  template <detail::Output R>
  Future<void> all_reduce(R&& data, Op op, const Options& options = {}) const requires detail::Reducible<R> {
    return submit({.kind = Kind::all_reduce, .out = elements(data), .op = op}, options);
  }

  /// Like `all_reduce`, but only the root's `data` changes.
  template <detail::Output R>
  Future<void> reduce(R&& data, Op op, int root, const Options& options = {}) const requires detail::Reducible<R> {
    return submit({.kind = Kind::reduce, .out = elements(data), .rank = root, .op = op}, options);
  }

  // The same two out of place: `in` is only read. They give the same bits, and ranks may mix the forms.

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> all_reduce(In&& in, Out&& out, Op op, const Options& options = {}) const requires detail::Reducible<In> {
    return submit(
        {.kind = Kind::all_reduce, .in = elements(in), .out = elements(out), .op = op, .form = Form::out_of_place},
        options);
  }

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> reduce(In&& in, Out&& out, Op op, int root,
                      const Options& options = {}) const requires detail::Reducible<In> {
    return submit({.kind = Kind::reduce,
                   .in = elements(in),
                   .out = elements(out),
                   .rank = root,
                   .op = op,
                   .form = Form::out_of_place},
                  options);
  }

  /// An `all_reduce` of one number, such as a loss. It borrows no buffer.
  template <detail::Number T>
  [[nodiscard]] Future<T> all_reduce_value(T value, Op op, const Options& options = {}) const {
    const Buffer<T> data{&value, 1};
    return submit<T>(
        {.kind = Kind::all_reduce, .out = elements(data), .op = op, .owns_buffers = true, .form = Form::value},
        options);
  }

  /// Combines `data` in place with that of all the lower ranks. `avg` is refused.
  template <detail::Output R>
  Future<void> scan(R&& data, Op op, const Options& options = {}) const requires detail::Reducible<R> {
    return submit({.kind = Kind::scan, .out = elements(data), .op = op}, options);
  }

  /// Like `scan`, but a rank's own data is left out, so rank 0 gets the identity of `op`.
  template <detail::Output R>
  Future<void> exclusive_scan(R&& data, Op op, const Options& options = {}) const requires detail::Reducible<R> {
    return submit({.kind = Kind::exclusive_scan, .out = elements(data), .op = op}, options);
  }

  /// Lays every rank's `in` end to end in the root's `out`.
  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> gather(In&& in, Out&& out, int root, const Options& options = {}) const {
    return submit({.kind = Kind::gather, .in = elements(in), .out = elements(out), .rank = root}, options);
  }

  /// Gives each rank its slice of the root's `in`.
  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> scatter(In&& in, Out&& out, int root, const Options& options = {}) const {
    return submit({.kind = Kind::scatter, .in = elements(in), .out = elements(out), .rank = root}, options);
  }

  /// Lays every rank's `in` end to end in every rank's `out`.
  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> all_gather(In&& in, Out&& out, const Options& options = {}) const {
    return submit({.kind = Kind::all_gather, .in = elements(in), .out = elements(out)}, options);
  }

  /// An `all_gather` of one value from each rank. It borrows no buffer.
  template <detail::Element T>
  [[nodiscard]] Future<std::vector<T>> all_gather_value(T value, const Options& options = {}) const {
    return gather_values(Kind::all_gather, value, options);
  }

  /// Combines `in` element by element, and gives each rank its slice of the result.
  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> reduce_scatter(In&& in, Out&& out, Op op,
                              const Options& options = {}) const requires detail::Reducible<In> {
    return submit({.kind = Kind::reduce_scatter, .in = elements(in), .out = elements(out), .op = op}, options);
  }

  /// Slice j of rank i's `in` becomes slice i of rank j's `out`.
  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> all_to_all(In&& in, Out&& out, const Options& options = {}) const {
    return submit({.kind = Kind::all_to_all, .in = elements(in), .out = elements(out)}, options);
  }

  // The same with slices of different sizes. Counts are in elements, one per rank, and add up to the buffer before
  // them.

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> gather_v(In&& in, Out&& out, const Integers& out_counts, int root, const Options& options = {}) const {
    return submit(
        {.kind = Kind::gather_v, .in = elements(in), .out = elements(out), .rank = root, .out_counts = &out_counts},
        options);
  }

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> scatter_v(In&& in, const Integers& in_counts, Out&& out, int root, const Options& options = {}) const {
    return submit(
        {.kind = Kind::scatter_v, .in = elements(in), .out = elements(out), .rank = root, .in_counts = &in_counts},
        options);
  }

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> all_gather_v(In&& in, Out&& out, const Integers& out_counts, const Options& options = {}) const {
    return submit({.kind = Kind::all_gather_v, .in = elements(in), .out = elements(out), .out_counts = &out_counts},
                  options);
  }

  template <detail::Input In, detail::OutputFor<In> Out>
  Future<void> all_to_all_v(In&& in, const Integers& in_counts, Out&& out, const Integers& out_counts,
                            const Options& options = {}) const {
    return submit({.kind = Kind::all_to_all_v,
                   .in = elements(in),
                   .out = elements(out),
                   .in_counts = &in_counts,
                   .out_counts = &out_counts},
                  options);
  }

 private:
  friend struct detail::Access;
  using Form = detail::Form;
  using Kind = detail::Kind;

  static detail::Elements elements(auto& data) { return detail::elements(data); }
  template <class T = void>
  Future<T> submit(const detail::Call& call, const Options& options) const {
    return Future<T>(enqueue(call, options));
  }
  template <class T>
  Future<MessageOf<T>> receive_whole(Kind kind, int from, const Options& options) const {
    std::unique_ptr<detail::Storage> storage = std::make_unique<detail::MessageStorageOf<T>>();
    return submit<MessageOf<T>>(
        {.kind = kind, .out = {.type = detail::type_of<T>()}, .rank = from, .storage = &storage}, options);
  }
  template <class T>
  Future<std::vector<T>> gather_values(Kind kind, const T& value, const Options& options) const {
    auto gathered = std::make_unique<detail::GatheredStorage<T>>(size(), value);
    const Buffer<T> all{gathered->values.data(), gathered->values.size()};
    const Buffer<T> own{all.data() + rank(), 1};
    std::unique_ptr<detail::Storage> storage = std::move(gathered);
    return submit<std::vector<T>>(
        {.kind = kind, .in = elements(own), .out = elements(all), .owns_buffers = true, .storage = &storage}, options);
  }
  [[nodiscard]] detail::Reference enqueue(const detail::Call& call, const Options& options) const;

  std::shared_ptr<detail::Core> core_;
  std::shared_ptr<detail::Channel> channel_;  ///< Needs `core_` for its release, so it must go first.
};

}  // namespace towline
