#define CATCH_CONFIG_RUNNER
#define CATCH_CONFIG_NO_POSIX_SIGNALS
#include "support/catch.hpp"

int main(int argc, char** argv) {
  Catch::Session session;
  // Every rank must run the cases in one order, and one that carried on after a failure would leave the rest waiting.
#if TOWLINE_CATCH_MAJOR >= 3
  session.configData().runOrder = Catch::TestRunOrder::Declared;
#endif
  session.configData().abortAfter = 1;
  session.configData().warnings = static_cast<Catch::WarnAbout::What>(Catch::WarnAbout::NoAssertions | 0x02);
  return session.run(argc, argv);
}
