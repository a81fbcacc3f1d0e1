add_executable(towline-soak soak.cpp)
target_include_directories(towline-soak PRIVATE ..)
target_link_libraries(towline-soak PRIVATE towline::towline)
# A sanitizer's own memory grows as the program runs.
string(LENGTH "${TOWLINE_SANITIZE}" sanitized)
target_compile_definitions(towline-soak PRIVATE SANITIZED=$<BOOL:${sanitized}>)

foreach(transport shm tcp joined-shm joined-tcp)
  add_test(NAME soak.${transport} COMMAND ${PROJECT_SOURCE_DIR}/scripts/soak 2 ${transport})
  set_tests_properties(soak.${transport} PROPERTIES TIMEOUT 120
    ENVIRONMENT "MPIEXEC=${MPIEXEC_EXECUTABLE};SOAK_PROGRAM=$<TARGET_FILE:towline-soak>")
endforeach()
