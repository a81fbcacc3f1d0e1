# The library's insides, with no MPI ranks. The folders are those of progress/.
add_executable(engine-tests
  base/recycler.cpp base/text.cpp base/aba_guard.cpp
  wire/envelopes.cpp wire/kinds.cpp kernels/copy.cpp kernels/reduce.cpp device/poll_interval.cpp transport/frames.cpp
  transport/outbox.cpp transport/shm.cpp
  schedules/schedules.cpp pacer.cpp
  request/engine_lock.cpp request/lifecycle.cpp transfer/fair_queue.cpp transfer/receiver.cpp transfer/route.cpp transfer/sender.cpp
  transfer/staging.cpp operations/gates.cpp operations/matcher.cpp operations/overlaps.cpp status/diagnosis.cpp membership/liveness.cpp
  membership/queries.cpp shutdown/shutdown.cpp outcomes/timeouts.cpp reporting/trace.cpp)
set_target_properties(engine-tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
# Only these two compute for long enough to repay the optimiser.
target_compile_options(engine-tests PRIVATE -O0)
set_source_files_properties(kernels/reduce.cpp schedules/schedules.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_link_libraries(engine-tests PRIVATE towline_objects towline_test_main)
# With no MPI leaks to suppress, LeakSanitizer can unwind the quick way.
set(quick ENVIRONMENT LSAN_OPTIONS=fast_unwind_on_malloc=1)
if(TOWLINE_SANITIZE STREQUAL thread)
  set(cases "~every schedule*")  # They take minutes there, on one thread.
endif()
towline_add_test(engine RANKS 0 COMMAND $<TARGET_FILE:engine-tests> ${cases} ${quick})
towline_add_test(engine-large RANKS 0 COMMAND $<TARGET_FILE:engine-tests> [large] LABELS large TIMEOUT 600)
add_test(NAME engine.layers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers)

# The rest runs on one thread.
if(TOWLINE_SANITIZE STREQUAL thread)
  return()
endif()

add_executable(simulate simulation/actor.cpp simulation/connections.cpp simulation/main.cpp simulation/model.cpp
  simulation/node.cpp simulation/program.cpp simulation/scale.cpp simulation/stalled_link.cpp simulation/training.cpp
  simulation/world.cpp)
set_target_properties(simulate PROPERTIES UNITY_BUILD ON)
target_include_directories(simulate PRIVATE ..)
target_link_libraries(simulate PRIVATE towline_objects)
towline_add_test(simulation.replays_one_seed RANKS 0 COMMAND $<TARGET_FILE:simulate> 4711 1)
set(seeds 4000)
if(TOWLINE_SANITIZE)
  set(seeds 150)
endif()
towline_add_test(simulation RANKS 0 COMMAND $<TARGET_FILE:simulate> 0 ${seeds} TIMEOUT 300 ${quick})
towline_add_test(simulation.training RANKS 0 COMMAND $<TARGET_FILE:simulate> training 0 ${seeds} ${quick})
towline_add_test(simulation.stalled_link RANKS 0 COMMAND $<TARGET_FILE:simulate> stall ${quick})
if(NOT TOWLINE_SANITIZE)
  towline_add_test(simulation.recovery RANKS 0 COMMAND $<TARGET_FILE:simulate> recovery 256)
  towline_add_test(simulation.long_link RANKS 0 COMMAND $<TARGET_FILE:simulate> far)
  towline_add_test(simulation.control RANKS 0 COMMAND $<TARGET_FILE:simulate> control)
endif()

find_program(TOWLINE_FUZZ_COMPILER clang++)
function(add_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  add_custom_target(${name}
    COMMAND ${TOWLINE_FUZZ_COMPILER} -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
      -DFMT_HEADER_ONLY=1 -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/include ${ARGN}
      -o ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}
    VERBATIM)
endfunction()
if(TOWLINE_FUZZ_COMPILER)
  add_fuzzer(fuzz-envelope tests/engine/wire/fuzz_envelope.cpp)
  add_fuzzer(fuzz-tcp tests/engine/transport/fuzz_tcp.cpp progress/base/forks.cpp progress/transport/tcp/acceptor.cpp
    progress/transport/tcp/address.cpp progress/transport/tcp/frames.cpp)
endif()
