#pragma once

#include <exception>
#include <string>

#include <c10/util/StringUtil.h>
#include <towline/error.hpp>

namespace towline::pytorch {

/// A `torch.distributed.DistBackendError` that reads "towline <code>: <text>".
std::exception_ptr dist_error(Errc code, const std::string& text);

/// The exception being handled: ours as a `dist_error`, and any other as it is.
std::exception_ptr translate_current();

template <class... Words>
[[noreturn]] void refuse(const Words&... words) {
  throw Error(Errc::invalid_argument, c10::str(words...));
}

}  // namespace towline::pytorch
