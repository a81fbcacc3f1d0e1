#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace towline {

/// Throws `std::system_error` unless a system call `succeeded`: with `error` if that is given, or else with `errno`.
inline void check_system(bool succeeded, int error = 0) {
  if (!succeeded) throw std::system_error(error != 0 ? error : errno, std::generic_category());
}

/// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  [[nodiscard]] int get() const { return number_; }
  [[nodiscard]] int release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace towline
