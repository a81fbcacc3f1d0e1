#include "runtime/api/arguments.hpp"

#include <cstdint>
#include <cstring>
#include <limits>
#include <numeric>
#include <span>

#include "progress/base/assert.hpp"
#include "progress/base/hash.hpp"
#include "progress/base/text.hpp"

namespace towline {
namespace {

using detail::Call;
using detail::Elements;

constexpr std::size_t max_buffer_bytes = std::numeric_limits<std::ptrdiff_t>::max() / 4;

class Checker {
 public:
  Checker(const Call& call, Request& request, Kind kind)
      : call_(call),
        request_(request),
        channel_(*request.channel),
        kind_(kind),
        row_(row_of(kind_)),
        in_(call.in),
        out_(call.out) {}

  [[gnu::always_inline]] void check(const Options& options, const Config& config) {
    const Elements& any = kind_ == Kind::send ? in_ : out_;
    // Types that we cannot tell apart are compared, and counted, by their bytes.
    scale_ = any.type == Type::opaque ? any.size : 1;
    TOWLINE_ASSERT(row_.family != Family::unknown);
    request_.signature.type = any.type;

    check_options(options, config);
    check_rank();
    check_op(any.type);
    const bool has_both = !has_root(kind_) || call_.rank == channel_.rank;
    if (is_collective(kind_) && call_.form == detail::Form::out_of_place) return check_out_of_place(has_both);
    const bool alone = row_.in == Layout::none || row_.out == Layout::none;
    Elements& divided = row_.in == Layout::whole ? out_ : in_;
    if (!alone && !has_both) divided.count = 0;
    request_.in = {{check_buffer(in_, alone ? "data" : "in")}, in_.count * in_.size};
    request_.out = {{check_buffer(out_, alone ? "data" : "out")}, out_.count * out_.size};
    if (!alone && has_both) check_sizes();
    std::size_t count = (row_.in == Layout::whole ? in_ : out_).count * scale_;
    if (row_.in == Layout::even && row_.out == Layout::even) count /= channel_.size();
    if (!has_counts(kind_)) request_.signature.count = count;
    if (!is_collective(kind_)) return;
    collective().count = count;
    collective().element_bytes = any.type == Type::opaque ? 1 : any.size;
  }

 private:
  CollectiveRequest& collective() { return static_cast<CollectiveRequest&>(request_); }

  template <class... Values>
  [[noreturn, gnu::cold]] void refuse(fmt::format_string<Values...> reason, Values&&... values) const {
    throw Error(Errc::invalid_argument, fmt::format("{} on channel {}: {}", name_of(kind_), quote(channel_.name),
                                                    fmt::format(reason, std::forward<Values>(values)...)));
  }

  [[gnu::always_inline]] void check_options(const Options& options, const Config& config) {
    if (options.tag < 0 && !(options.tag == any_tag && is_receive(kind_))) {
      refuse("tag {} is negative{}", options.tag, options.tag == any_tag ? "; only a receive may use any_tag" : "");
    }
    request_.signature.tag = options.tag;
    const bool named = is_point_to_point(kind_) && call_.rank != any_source;
    const std::optional<Time> given = options.timeout.value();
    request_.timer.timeout =
        given.value_or(is_collective(kind_) ? config.timeout : (named ? config.message_timeout : never));
    request_.timer.listens = is_receive(kind_) && request_.timer.timeout == never && (given || !named);
    if (request_.timer.timeout < Time::zero()) refuse("the timeout is negative, or not a number");
    if (options.after.kind() == After::Kind::event && options.after.handle() == nullptr)
      refuse("the `after` event is null");
    if (options.label.empty()) return;
    if (options.label.size() > max_label_bytes) {
      throw Error(Errc::limit, fmt::format("{}: the label has {} bytes, and the limit is {}", name_of(kind_),
                                           options.label.size(), max_label_bytes));
    }
    request_.text = options.label;
    request_.signature.label_bytes = static_cast<std::uint16_t>(options.label.size());
  }

  [[gnu::always_inline]] void check_rank() {
    const int rank = call_.rank;
    if ((rank < 0 || rank >= channel_.size()) && !(rank == any_source && is_receive(kind_))) {
      const char* role = has_root(kind_) ? "root" : (kind_ == Kind::send ? "destination" : "source");
      refuse("{} rank {} is not among its ranks, 0 to {}", role, rank, channel_.size() - 1);
    }
    request_.signature.rank = rank;
  }

  [[gnu::always_inline]] void check_op(Type type) {
    if (!reduces(kind_)) return;
    if (call_.op > Op::bit_xor) refuse("{} is not an Op", static_cast<int>(call_.op));
    collective().kernel = kernel_for(type, call_.op);
    if (collective().kernel == nullptr) refuse("the op {} has no meaning for {}", name_of(call_.op), name_of(type));
    if (scans(kind_) && call_.op == Op::avg) refuse("the op avg has no meaning for a prefix; use sum, and divide");
    request_.signature.op = call_.op;
  }

  [[gnu::always_inline]] std::byte* check_buffer(const Elements& buffer, const char* name) const {
    if (buffer.count == 0) return nullptr;
    if (buffer.pointer == nullptr) refuse("the buffer `{}` is null, with a count of {}", name, buffer.count);
    std::size_t bytes = 0;
    if (__builtin_mul_overflow(buffer.count, buffer.size, &bytes) || bytes > max_buffer_bytes) {
      refuse("the buffer `{}` has a count of {}, which no memory could hold", name, buffer.count);
    }
    if (reduces(kind_) && address(buffer) % buffer.size != 0)
      refuse("the buffer `{}` is not aligned for its type", name);
    return static_cast<std::byte*>(const_cast<void*>(buffer.pointer));
  }

  /// A rank that gets no result only reads its data, so for it the call is the one in place.
  [[gnu::noinline]] void check_out_of_place(bool gets_result) {
    const Region in{{check_buffer(in_, "in")}, in_.count * in_.size};
    request_.out = in;
    request_.signature.count = in_.count;
    collective().count = in_.count;
    collective().element_bytes = in_.size;
    if (!gets_result) return;
    request_.out.memory = {check_buffer(out_, "out")};
    if (in_.count != out_.count) refuse("`in` has {} elements, but `out` has {}", in_.count, out_.count);
    if (request_.out.memory.pointer == in.memory.pointer) return;
    check_overlap(in_, out_, no_slice);
    request_.in = in;
    collective().out_of_place = true;
  }

  [[gnu::noinline]] void check_sizes() {
    if (row_.in == Layout::whole) {
      if (row_.out == Layout::even) {
        check_even(in_, "in", out_, "out");
      } else {
        check_uneven(in_, "in", out_, "out", *call_.out_counts);
      }
    } else if (row_.out == Layout::whole) {
      if (row_.in == Layout::even) {
        check_even(out_, "out", in_, "in");
      } else {
        check_uneven(out_, "out", in_, "in", *call_.in_counts);
      }
    } else {
      check_exchange();
    }
  }

  void check_exchange() {
    if (row_.in == Layout::counted) {
      const std::int64_t sent = take_counts(*call_.in_counts, in_, "in");
      const std::int64_t received = take_counts(*call_.out_counts, out_, "out");
      if (sent != received) refuse("this rank's own count is {} for `in`, but {} for `out`", sent, received);
    } else {
      if (in_.count != out_.count) refuse("`in` has {} elements, but `out` has {}", in_.count, out_.count);
      if (in_.count % channel_.size() != 0)
        refuse("{} elements do not divide among {} ranks", in_.count, channel_.size());
    }
    check_overlap(in_, out_, channel_.size() == 1 ? 0 : no_slice);
  }

  void check_even(const Elements& part, const char* part_name, const Elements& whole, const char* whole_name) const {
    if (whole.count % channel_.size() != 0 || whole.count / channel_.size() != part.count) {
      refuse("`{}` has {} elements, but needs {}: the {} of `{}` for each of {} ranks", whole_name, whole.count,
             part.count * channel_.size(), part.count, part_name, channel_.size());
    }
    check_overlap(part, whole, part.count * channel_.rank);
  }

  void check_uneven(const Elements& part, const char* part_name, const Elements& whole, const char* whole_name,
                    const Integers& counts) {
    const auto mine = static_cast<std::size_t>(take_counts(counts, whole, whole_name));
    if (mine != part.count) refuse("`{}` has {} elements, but this rank's count is {}", part_name, part.count, mine);
    const auto first = counts.values().begin();
    check_overlap(part, whole, std::accumulate(first, first + channel_.rank, std::int64_t{0}));
    if (!has_root(kind_)) sign_counts();  // Every rank has the same list, so they can be compared.
  }

  /// Returns this rank's own count.
  std::int64_t take_counts(const Integers& list, const Elements& buffer, const char* name) {
    const std::vector<std::int64_t>& counts = list.values();
    if (std::ssize(counts) != channel_.size())
      refuse("`{}` has {} counts, for {} ranks", name, counts.size(), channel_.size());
    std::size_t total = 0;
    for (const std::int64_t count : counts) {
      if (count < 0) refuse("the counts of `{}` include {}, which is negative", name, count);
      if (__builtin_add_overflow(total, count, &total))
        refuse("the counts of `{}` add up to more than any buffer", name);
      collective().counts.push_back(count * scale_);
    }
    if (total != buffer.count) refuse("`{}` has {} elements, but its counts add up to {}", name, buffer.count, total);
    return counts[channel_.rank];
  }

  void sign_counts() {
    constexpr std::size_t most_shown = 16;
    const std::vector<std::size_t>& counts = collective().counts;
    request_.signature.digest = mix_all(0, counts);
    for (std::size_t i = 0; i < std::min(counts.size(), most_shown); ++i) {
      request_.text += (i == 0 ? "counts " : " ") + std::to_string(counts[i]);
    }
    if (counts.size() > most_shown) request_.text += " ...";
  }

  /// `part` may be the slice of `whole` that starts at `own_slice`, or apart from it.
  void check_overlap(const Elements& part, const Elements& whole, std::size_t own_slice) const {
    const auto end = [](const Elements& buffer) { return address(buffer) + buffer.count * buffer.size; };
    if (part.count == 0 || end(part) <= address(whole) || end(whole) <= address(part)) return;
    if (own_slice == no_slice) refuse("`in` and `out` overlap");
    if (address(part) != address(whole) + own_slice * whole.size) {
      refuse("`in` and `out` overlap, but one is not this rank's own slice of the other");
    }
  }

  static std::uintptr_t address(const Elements& buffer) { return reinterpret_cast<std::uintptr_t>(buffer.pointer); }

  static constexpr std::size_t no_slice = std::numeric_limits<std::size_t>::max();

  const Call& call_;
  Request& request_;
  const Channel& channel_;
  Kind kind_;
  const KindRow& row_;
  Elements in_;
  Elements out_;
  std::size_t scale_ = 1;
};

void take_storage(std::unique_ptr<detail::Storage> storage, Request& request) {
  request.value = storage->value();
  if (MessageRequest* receive = request.as_message()) {
    receive->storage.reset(static_cast<detail::MessageStorage*>(storage.release()));
  } else {
    static_cast<CollectiveRequest&>(request).storage = std::move(storage);
  }
}

void take_value(CollectiveRequest& request) {
  std::memcpy(request.number.data(), request.out.memory.pointer, request.out.bytes);
  request.out.memory.pointer = request.number.data();
  request.value = request.number.data();
}

}  // namespace

void take_arguments(const Call& call, const Options& options, const Config& config, Request& request) {
  // With a constant kind, most of the checks compile away, which counts for small messages.
  switch (call.kind) {
    case Kind::send: Checker(call, request, Kind::send).check(options, config); break;
    case Kind::recv: Checker(call, request, Kind::recv).check(options, config); break;
    default: Checker(call, request, call.kind).check(options, config);
  }
  if (request.kind() == Kind::recv) request.value = &request.as_message()->status;
  if (call.storage != nullptr) take_storage(std::move(*call.storage), request);
  if (call.form == detail::Form::value) take_value(static_cast<CollectiveRequest&>(request));
}

}  // namespace towline
