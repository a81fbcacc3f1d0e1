#include "progress/reporting/stall_report.hpp"

#include "progress/reporting/near_misses.hpp"

namespace towline {
namespace {

std::string fault(const Request& request, const Answer& answer) {
  std::string words = words_for(answer.standing, request.kind());
  if (answer.note.empty()) return words;
  return words + (answer.standing == Standing::absent ? "; it submitted something else: " : ": ") + answer.note;
}

}  // namespace

std::string frozen_report(const Request& request, Time waited) {
  const auto& verdict = request.channel_state().failure.verdict;
  std::string cause = verdict ? verdict->text : title(request) + " failed";
  try {
    if (request.error) std::rethrow_exception(request.error);
  } catch (const std::exception& error) {
    cause = error.what();
  }
  return fmt::format("{}\nIts buffers are still in use {} later: MPI or a GPU does not let go of them.", cause,
                     seconds(waited));
}

static std::string causes(const Request& request, std::span<const Answer> answers,
                          std::span<const ProcessId> processes) {
  constexpr std::size_t most_lines = 12;
  const Channel& channel = *request.channel;
  const CollectiveRequest* collective = request.as_running();
  std::string text;
  std::size_t faults = 0;
  for (const Answer& answer : answers) {
    if (answer.standing != Standing::running && ++faults <= most_lines) {
      text += fmt::format("\n  {} {}{}", rank_name(channel, answer.rank), fault(request, answer),
                          whereabouts(processes, channel.world_rank(answer.rank)));
    }
  }
  if (faults > most_lines) text += fmt::format("\n  and {} more ranks", faults - most_lines);
  // A short timeout leaves a sender no time to answer, but this much is known here.
  const bool unanswered = answers.size() == 1 && answers[0].standing == Standing::unasked;
  if (faults > 0 && !(unanswered && request.posted())) return text;
  const std::uint64_t succeeded = request.channel_state().collectives.succeeded;
  if (collective != nullptr && collective->sequence > succeeded) {
    return text + fmt::format("\n  it follows collective {}, which is still pending", succeeded + 1);
  }
  if (request.kind() == Kind::mpi_call) {
    return text + (request.buffer_users > 0 ? "\n  MPI has not completed its request"
                                            : "\n  an earlier call waits for its GPU or its `follows`");
  }
  if (is_receive(request.kind()) && request.buffer_users == 0) return text + "\n  " + no_message_words;
  return text + "\n  " + moving_words;
}

std::string stall_report(const Request& request, Time waited, bool timed_out, std::span<const Answer> answers,
                         const Context& context, const Channels& channels) {
  std::string text = title(request);
  if (const CollectiveRequest* collective = request.as_running())
    text += fmt::format(", its collective {},", collective->sequence + 1);
  text += fmt::format(" {} {}:", timed_out ? "timed out after" : "has waited", seconds(waited));
  text += causes(request, answers, context.processes);
  for (const NearMiss& miss : near_misses_of(request, channels))
    text += "\n  this rank holds " + in_words(miss, request.channel->name);
  const std::string ranks = list_of_ranks(*request.channel, context.size);
  if (!ranks.empty()) return text + "\n  the channel that waits has " + ranks;
  const auto names_a_namesake = [&](const Answer& answer) {
    return answer.note.find(quote(request.channel->name) + " of ") != std::string::npos;
  };
  return std::ranges::any_of(answers, names_a_namesake)
             ? text + "\n  the channel that waits has all the ranks, in order"
             : text;
}

}  // namespace towline
