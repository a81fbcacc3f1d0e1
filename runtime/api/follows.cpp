#include "runtime/api/follows.hpp"

#include <typeinfo>

#include "progress/base/text.hpp"
#include "progress/base/utf8.hpp"
#include "progress/request/inbox.hpp"

namespace towline {
namespace {

constexpr std::string_view link_words = "it follows a future that failed: ";
constexpr std::size_t max_cause_bytes = 4096;

/// Whether reading and destroying it runs none of the program's code.
bool is_plain(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Error& own) {
    return typeid(own) == typeid(Error);
  } catch (...) {
    return false;
  }
}

/// It names the chain's first failure alone, however long the chain is.
Failure passed_on(const std::exception_ptr& error) {
  const auto failure = [](Errc code, std::string_view cause) {
    if (const std::size_t link = cause.rfind(link_words); link != std::string_view::npos)
      cause.remove_prefix(link + link_words.size());
    return Failure{code, std::string(link_words) += head_of(cause, max_cause_bytes)};
  };
  try {
    std::rethrow_exception(error);
  } catch (const Error& own) {
    return failure(own.code(), own.what());
  } catch (const std::exception& foreign) {
    return failure(Errc::aborted, quote(head_of(foreign.what(), max_cause_bytes / 4)));
  } catch (...) {
    return failure(Errc::aborted, "an exception that is no std::exception");
  }
}

/// Sends the signal from the thread that completes the future. It goes to the pool only to read an exception of the
/// program's, or to let go of a value of the program's.
class Follower final : public detail::Task {
 public:
  Follower(detail::State& followed, std::shared_ptr<Signal> signal, std::shared_ptr<Signals> signals)
      : Task(detail::Lane::prompt), followed_(followed), signal_(std::move(signal)), signals_(std::move(signals)) {}

  bool start() noexcept override {
    if (followed_->error && !is_plain(followed_->error)) return true;
    const bool holds_a_value = !signal_->operation && followed_->value != nullptr;
    run();
    if (!holds_a_value) delete this;
    return holds_a_value;
  }

  void run() noexcept override {
    if (!signal_) return;
    followed_->mark_error_read();
    if (followed_->error) signal_->failure = passed_on(followed_->error);
    signals_->post(std::move(signal_));
  }

  /// Its request is over.
  [[nodiscard]] bool obsolete() const noexcept override { return signal_.use_count() == 1; }

 private:
  detail::Watch followed_;
  std::shared_ptr<Signal> signal_;
  std::shared_ptr<Signals> signals_;
};

}  // namespace

void follow(detail::State& followed, Request& request) {
  if (followed.ready() && !followed.error) return;
  request.gating.follows = std::make_shared<Signal>();
  if (dynamic_cast<Request*>(&followed) != nullptr) request.gating.follows->operation = detail::Watch(followed);
  if (const auto* combination = dynamic_cast<Combination*>(&followed))
    request.gating.follows->constituents = combination->constituents;
  request.gating.follows_operations = request.gating.follows->operation || request.gating.follows->constituents;
  request.borrowing.borrows |= borrows_buffers(followed);
  followed.prune();  // It may have outlasted many that followed it.
  followed.attach(new Follower(followed, request.gating.follows, request.inbox->signals()));
}

}  // namespace towline
