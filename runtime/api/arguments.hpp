#pragma once

#include <towline/config.hpp>
#include <towline/detail/call.hpp>

#include "progress/request/request.hpp"

namespace towline {

inline constexpr std::size_t max_label_bytes = 256;

/// Checks a call on `request.channel`, and fills in the request, which `Request::make` has made for it. Buffers that
/// the call does not use on this rank, or that are empty, are left null. Throws an error that names the argument at
/// fault.
void take_arguments(const detail::Call& call, const Options& options, const Config& config, Request& request);

}  // namespace towline
