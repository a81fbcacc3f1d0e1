#pragma once

#include <mpi.h>

#include <array>
#include <string>
#include <string_view>

#include <towline/error.hpp>

namespace towline {

inline std::string mpi_error_words(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  const bool known =
      code > 0 && code <= MPI_ERR_LASTCODE && MPI_Error_string(code, text.data(), &length) == MPI_SUCCESS;
  return known ? text.data() : "error code " + std::to_string(code);
}

inline std::string mpi_error_text(std::string_view call, int code) {
  return std::string(call) + " failed: " + mpi_error_words(code);
}

inline void check_mpi(int code, std::string_view call) {
  if (code != MPI_SUCCESS) throw Error(Errc::mpi, mpi_error_text(call, code));
}

}  // namespace towline
