function(extract_samples output)
  add_custom_command(OUTPUT ${output} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/extract ${output} ${ARGN}
    DEPENDS extract ${ARGN} VERBATIM)
endfunction()

extract_samples(readme.cpp ${PROJECT_SOURCE_DIR}/README.md)
add_executable(towline-test-readme readme.cpp)
target_link_libraries(towline-test-readme PRIVATE towline::towline)
towline_add_test(docs.readme RANKS 2
  COMMAND ${PROJECT_SOURCE_DIR}/tests/programs/expect 0 "^the mean is 0[.]5$" $<TARGET_FILE:towline-test-readme>)

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/*.md)
list(FILTER pages EXCLUDE REGEX "tutorial[.]md$")
extract_samples(samples.inc ${pages})
add_executable(towline-test-samples samples.cpp samples.inc)
target_include_directories(towline-test-samples PRIVATE .. ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(towline-test-samples PRIVATE towline::towline MPI::MPI_CXX)
target_compile_options(towline-test-samples PRIVATE -O0)
towline_add_test(docs.samples RANKS 2 3 COMMAND $<TARGET_FILE:towline-test-samples> ENVIRONMENT ${towline_shared_mpi})

add_test(NAME docs.links COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/links ${PROJECT_SOURCE_DIR})
find_package(PkgConfig QUIET)
if(TOWLINE_INSTALL AND PkgConfig_FOUND AND NOT TOWLINE_SANITIZE AND CMAKE_INSTALL_LIBDIR STREQUAL lib)
  towline_add_test(docs.tutorial RANKS 0 ENVIRONMENT CXX=${CMAKE_CXX_COMPILER}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tutorial ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR})
endif()

add_executable(towline-test-settings-page settings.cpp)
target_link_libraries(towline-test-settings-page PRIVATE towline::towline)
towline_add_test(docs.settings RANKS 0
  COMMAND $<TARGET_FILE:towline-test-settings-page> ${PROJECT_SOURCE_DIR}/docs/reference.md)
