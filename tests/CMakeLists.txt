find_package(Catch2 QUIET)
if(NOT Catch2_FOUND)
  message(FATAL_ERROR "Towline's tests need Catch2 2 or 3. Install it, or configure with -DBUILD_TESTING=OFF.")
endif()

# Catch2's main. Versions 2 and 3 differ only in support/catch.hpp and support/main.cpp.
add_library(towline_test_main STATIC support/main.cpp)
# Optimising Catch2 takes far longer than running it.
target_compile_options(towline_test_main PRIVATE -O0 -g0)
target_include_directories(towline_test_main PUBLIC .)
target_link_libraries(towline_test_main PUBLIC Catch2::Catch2)
target_compile_definitions(towline_test_main PUBLIC TOWLINE_CATCH_MAJOR=${Catch2_VERSION_MAJOR})

set(towline_launch ${CMAKE_CURRENT_SOURCE_DIR}/support/launch)
set(towline_shared_mpi TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/tsan-shared-mpi.supp)

# Runs a command on real MPI ranks under a timeout, as <name>.np<ranks> for each count. 0 ranks means no launcher.
function(towline_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT" "RANKS;COMMAND;ENVIRONMENT;LABELS")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 400)
  endif()
  foreach(ranks IN LISTS arg_RANKS)
    add_test(NAME ${name}.np${ranks} COMMAND ${towline_launch} ${ranks} ${arg_COMMAND})
    set_tests_properties(${name}.np${ranks} PROPERTIES TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}"
      ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};${arg_ENVIRONMENT}" SKIP_RETURN_CODE 77)
  endforeach()
endfunction()

# A parallel run starts the tests in this order, so the longest come first.
add_subdirectory(install)
add_subdirectory(api)
add_subdirectory(joined)
add_subdirectory(engine)
add_subdirectory(endings)
add_subdirectory(soak)
add_subdirectory(cuda)
add_subdirectory(programs)
add_subdirectory(docs)
