#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace towline {

/// Gives its thread the default floating-point modes, and at its end the thread's own modes and flags again. Rounding
/// another way, or flushing to zero, would change a reduction's bits, and a trap would end the process.
class DefaultFloatModes {
 public:
  DefaultFloatModes(const DefaultFloatModes&) = delete;
  DefaultFloatModes& operator=(const DefaultFloatModes&) = delete;

#ifdef __x86_64__
  // <cfenv> would also save the x87 unit, which no reduction uses, and takes as long as a small message.
  DefaultFloatModes() {
    if ((saved_ & ~_MM_EXCEPT_MASK) != _MM_MASK_MASK) _mm_setcsr(_MM_MASK_MASK);
  }
  ~DefaultFloatModes() {
    if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
  }

 private:
  const unsigned saved_ = _mm_getcsr();
#else
  DefaultFloatModes() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatModes() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_{};
#endif
};

}  // namespace towline
