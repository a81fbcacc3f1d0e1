towline_add_sources(engine
  arrivals.cpp chunks.cpp collectives.cpp departure.cpp engine.cpp envelope.cpp failures.cpp gates.cpp inbox.cpp
  matcher.cpp mpi_calls.cpp mpi_transport.cpp outbox.cpp pacer.cpp point_to_point.cpp progress_thread.cpp
  receiver.cpp request.cpp request_pool.cpp schedule.cpp sender.cpp threads.cpp watchdog.cpp)
towline_add_sources(words log.cpp report.cpp signature.cpp trace.cpp)

# The kernels rely on the vectoriser, and must round alike on every CPU.
target_sources(towline_objects PRIVATE reduce.cpp)
set_source_files_properties(reduce.cpp TARGET_DIRECTORY towline_objects PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-fast-math;-fno-trapping-math;-ffp-contract=off")

if(towline_with_cuda)
  towline_add_sources(cuda cuda/driver.cpp cuda/gpu.cpp cuda/gpus.cpp)
  target_include_directories(towline_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  towline_add_sources(cuda cuda/host_only.cpp)
endif()
