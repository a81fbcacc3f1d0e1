#pragma once

#include "progress/request/request.hpp"

// A request's predecessors: the operations that it waits for, by a shared buffer, by `follows`, or through a
// `when_all`. A program may keep only the last future of a chain, so none becomes ready before those of its
// predecessors.
namespace towline {

/// For a request whose own part is over. If it returns true, the engine will be told to ask again.
bool has_predecessors_left(Request& request);

/// Passes the request's urgency on. An unwinding gives up even those that the program has other futures of: their
/// destructors, or a promise's, may be next, and cannot run while this one waits.
void expedite_predecessors(const Request& request);

/// Calls `function` once `state` is ready, on the thread that makes it so. It must not wait.
void when_ready(detail::State& state, std::function<void()> function);

}  // namespace towline
