#pragma once

#include "progress/request/request.hpp"

// A request's predecessors: the operations that it waits for, by a shared buffer, by `follows`, or through a
// `when_all`. A program may keep only the last future of a chain, so none becomes ready before those of its
// predecessors.
namespace towline {

/// For a request whose own part is over. If it returns true, the engine will be told to ask again.
bool has_predecessors_left(Request& request);

/// Passes the request's urgency on. An unwinding gives up those that the program has no future of, and makes the
/// others overdue.
void hurry_predecessors(const Request& request);

/// Calls `function` once all the operations have ended, on the thread that ends the last. It must not wait.
void when_ended(std::vector<Source> operations, std::function<void()> function);

}  // namespace towline
