function(towline_install_program target)
  if(TOWLINE_INSTALL)
    file(RELATIVE_PATH libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${libraries}" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target})
  endif()
endfunction()

add_subdirectory(info)
towline_install_program(towline-info)

find_package(CLI11 QUIET)
if(NOT CLI11_FOUND)
  message(STATUS "Towline: skipping towline-bench, as CLI11 was not found")
  return()
endif()

include(nvcc.cmake)
add_executable(towline-bench
  bandwidth.cpp buckets.cpp chain.cpp collectives.cpp command_line.cpp contest.cpp idle.cpp job.cpp latency.cpp
  loopback.cpp main.cpp memory.cpp overlap.cpp rate.cpp reductions.cpp report.cpp scale.cpp steady.cpp)
set_target_properties(towline-bench PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 5)
# It replaces operator new, which must not be inlined into the others.
set_source_files_properties(memory.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(towline-bench PRIVATE . ..)
target_link_libraries(towline-bench PRIVATE towline::towline MPI::MPI_CXX CLI11::CLI11 spdlog::spdlog_header_only Boost::headers)
target_compile_definitions(towline-bench PRIVATE FMT_HEADER_ONLY=1)
# Nothing here is timed, and optimising CLI11 takes longer than compiling the rest.
set_source_files_properties(command_line.cpp PROPERTIES COMPILE_OPTIONS -O0)
towline_install_program(towline-bench)

if(towline_with_nvcc)
  # The static CUDA runtime looks for the driver only when it is first called, so the program starts without one.
  target_sources(towline-bench PRIVATE device/device.cpp device/kernel.cu)
  target_link_libraries(towline-bench PRIVATE CUDA::cudart_static)
  set_property(SOURCE command_line.cpp APPEND PROPERTY COMPILE_DEFINITIONS BENCH_WITH_NVCC)
else()
  message(STATUS "Towline: building towline-bench without --device, as nvcc was not found")
endif()
