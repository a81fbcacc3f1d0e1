add_executable(towline-test-joined
  ranks.cpp hosts.cpp training.cpp deaths.cpp figures.cpp joining.cpp lifetimes.cpp strangers.cpp)
set_target_properties(towline-test-joined PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(towline-test-joined PRIVATE towline::towline towline_test_main MPI::MPI_CXX)
target_compile_options(towline-test-joined PRIVATE -O0)

# ThreadSanitizer cannot follow a child that starts threads, if its parent has had some.
if(TOWLINE_SANITIZE STREQUAL thread)
  set(cases "~[forks]~[.]")
endif()
towline_add_test(joined RANKS 0 COMMAND $<TARGET_FILE:towline-test-joined> ${cases})
