# Defaults for a build of Towline itself. As a subproject it sets none of these.
option(BUILD_SHARED_LIBS "Build a shared library" ON)
option(BUILD_TESTING "Build the tests" ON)
option(TOWLINE_WERROR "Treat compiler warnings as errors" OFF)
set(TOWLINE_SANITIZE "" CACHE STRING "The value for -fsanitize=, such as thread or address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# FindMPI writes this choice into the cache, where it would take MPI's C++ bindings from a parent project.
set(MPI_CXX_SKIP_MPICXX ON)

add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wpedantic>")
if(TOWLINE_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror>)
endif()
if(TOWLINE_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TOWLINE_SANITIZE};-fno-sanitize-recover=all>")
  # With sanitizers, g++ 12 raises this falsely inside <regex>.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${TOWLINE_SANITIZE})
endif()
if(BUILD_TESTING)
  enable_testing()
endif()
