add_executable(towline-test-api
  job.cpp arguments.cpp cancel.cpp chains.cpp channels.cpp closing.cpp collectives.cpp diagnosis.cpp element_types.cpp
  futures.cpp last_link.cpp leaving.cpp link_timeouts.cpp message_buffers.cpp message_waits.cpp messages.cpp
  near_misses.cpp outcomes.cpp partial_sums.cpp pool.cpp ported_calls.cpp records.cpp reductions.cpp runtime.cpp
  settings.cpp status_server.cpp trace_path.cpp two_hosts.cpp unwinding.cpp waiting_callers.cpp when.cpp)
set_target_properties(towline-test-api PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(towline-test-api PRIVATE towline::towline towline_test_main MPI::MPI_CXX Boost::headers)
# Optimising Catch2's assertions takes far longer than running them. The time goes to the library and to job.cpp.
target_compile_options(towline-test-api PRIVATE -O0)
set_source_files_properties(job.cpp PROPERTIES COMPILE_OPTIONS -O2)

# job.hpp explains the tags.
set(api $<TARGET_FILE:towline-test-api>)
towline_add_test(api RANKS 0 COMMAND ${api} "~[two]~[three]~[large]~[hosts]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api RANKS 2 COMMAND ${api} "~[three]~[settings]~[large]~[hosts]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api RANKS 3 COMMAND ${api} "~[settings]~[long]~[large]~[hosts]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api RANKS 1 COMMAND ${api} "[sweep]~[two]~[three]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api RANKS 4 5 COMMAND ${api} "[sweep]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api.tiny RANKS 3 COMMAND ${api} "~[settings]~[defaults]~[long]~[large]~[hosts]"
  ENVIRONMENT ${towline_shared_mpi}
              TOWLINE_QUEUE_CAPACITY=2 TOWLINE_CREDIT_BYTES=512 TOWLINE_EAGER_BYTES=16 TOWLINE_CHUNK_BYTES=256
              TOWLINE_WINDOW_CHUNKS=1 TOWLINE_SMALL_COLLECTIVE_BYTES=64)
# In the cases tagged [runtimes] two runtimes are busy at once, so that through MPI each moves the other's data.
# ThreadSanitizer's suppression for that needs the writer's stack, which a polling thread has soon lost.
set(mpi_cases "~[settings]~[long]~[large]~[hosts]")
if(TOWLINE_SANITIZE MATCHES thread)
  string(APPEND mpi_cases "~[runtimes]")
endif()
towline_add_test(api.mpi RANKS 3 COMMAND ${api} "${mpi_cases}"
  ENVIRONMENT ${towline_shared_mpi} TOWLINE_SHARED_MEMORY=false)
set(joined_cases "~[mpi]~[settings]~[long]~[large]~[hosts]")
towline_add_test(api.joined RANKS 3 COMMAND ${api} "${joined_cases}" ENVIRONMENT ${towline_shared_mpi} JOINED_WORLDS=1)
towline_add_test(api.joined_tcp RANKS 3 COMMAND ${api} "${joined_cases}"
  ENVIRONMENT ${towline_shared_mpi} JOINED_WORLDS=1 TOWLINE_SHARED_MEMORY=false)
towline_add_test(api.joined_nodes RANKS 5 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-hosts a,b,a,b,a ${api} "[sweep]~[mpi]"
  ENVIRONMENT ${towline_shared_mpi} JOINED_WORLDS=1 TOWLINE_CHUNK_BYTES=16KiB TOWLINE_SMALL_COLLECTIVE_BYTES=1KiB)
# Two ranks share memory, beside one that has it off.
towline_add_test(api.mixed RANKS 2 COMMAND ${api} "[sweep]" : -n 1 env TOWLINE_SHARED_MEMORY=false ${api} "[sweep]"
  ENVIRONMENT ${towline_shared_mpi})
towline_add_test(api.nodes RANKS 5 COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-hosts a,b,a,b,a ${api} "[sweep]"
  ENVIRONMENT ${towline_shared_mpi} TOWLINE_CHUNK_BYTES=16KiB TOWLINE_SMALL_COLLECTIVE_BYTES=1KiB)
# Even the partial sums of small data take several chunks here.
towline_add_test(api.partial_sums RANKS 6
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on-hosts a,b,a,b,a,b ${api} "*float16*,*short floats*"
  ENVIRONMENT ${towline_shared_mpi} TOWLINE_EAGER_BYTES=16 TOWLINE_CHUNK_BYTES=256 TOWLINE_SMALL_COLLECTIVE_BYTES=1KiB)
add_test(NAME api.two_hosts COMMAND ${PROJECT_SOURCE_DIR}/tests/endings/two-hosts ${api} [hosts])
set_tests_properties(api.two_hosts PROPERTIES TIMEOUT 60 SKIP_RETURN_CODE 77 ENVIRONMENT MPIEXEC=${MPIEXEC_EXECUTABLE})
# It needs 5 GiB.
towline_add_test(api.large RANKS 2 COMMAND ${api} "[large]" LABELS large TIMEOUT 600)

add_test(NAME api.misuse COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/judge-misuse ${CMAKE_CXX_COMPILER} ${PROJECT_SOURCE_DIR}/include)

add_executable(towline-test-one-mpi-thread one_mpi_thread.cpp)
target_link_libraries(towline-test-one-mpi-thread PRIVATE towline::towline MPI::MPI_CXX)
towline_add_test(one_mpi_thread RANKS 2 COMMAND $<TARGET_FILE:towline-test-one-mpi-thread>
  ENVIRONMENT TOWLINE_SHARED_MEMORY=false)
towline_add_test(one_mpi_thread.shared_memory RANKS 2 COMMAND $<TARGET_FILE:towline-test-one-mpi-thread>)
add_test(NAME one_mpi_thread.all_calls_watched COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/all-calls-watched
  $<TARGET_FILE:towline> $<TARGET_FILE:towline-test-one-mpi-thread>)
