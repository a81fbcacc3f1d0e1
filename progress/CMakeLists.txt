# From the lowest layer up, so that a file cannot lean on a header that only a higher one brought into its unit.
towline_add_sources(engine
  base/threads.cpp
  transport/outbox.cpp transport/mpi/mpi_transport.cpp transport/shm/shm_transport.cpp transport/shm/slots.cpp
  request/chain.cpp request/engine_lock.cpp request/inbox.cpp request/lifecycle.cpp request/request_pool.cpp
  transfer/chunks.cpp transfer/receiver.cpp transfer/sender.cpp
  operations/collectives.cpp operations/gates.cpp operations/matcher.cpp
  operations/point_to_point.cpp operations/schedule_cache.cpp
  membership/liveness.cpp outcomes/failures.cpp outcomes/agreement.cpp outcomes/barrier_recovery.cpp
  shutdown/termination.cpp
  shutdown/departure.cpp shutdown/shutdown.cpp reporting/inquiries.cpp outcomes/watchdog.cpp
  audit.cpp engine.cpp driver.cpp pacer.cpp progress_thread.cpp)
towline_add_sources(tcp transport/tcp/acceptor.cpp transport/tcp/address.cpp transport/tcp/connection.cpp
  transport/tcp/frames.cpp transport/tcp/port.cpp transport/tcp/tcp_transport.cpp)
towline_add_sources(schedules schedules/bruck.cpp schedules/choice.cpp schedules/direct.cpp schedules/doubling.cpp
  schedules/nodes.cpp schedules/out_of_place.cpp schedules/ring.cpp schedules/scan.cpp schedules/tree.cpp)
towline_add_sources(words base/forks.cpp base/log.cpp base/shared_memory.cpp wire/signature.cpp status/diagnosis.cpp status/snapshot.cpp request/combination.cpp request/report.cpp operations/overlaps.cpp
  membership/survivors.cpp reporting/near_misses.cpp reporting/stall_report.cpp
  reporting/survey.cpp reporting/trace.cpp reporting/trace_file.cpp)

# The kernels rely on the vectoriser, and must round alike on every CPU.
target_sources(towline_objects PRIVATE kernels/copy.cpp kernels/identity.cpp kernels/reduce.cpp)
set_source_files_properties(kernels/reduce.cpp TARGET_DIRECTORY towline_objects PROPERTIES
  COMPILE_OPTIONS "-fopenmp-simd;-fno-fast-math;-fno-trapping-math;-ffp-contract=off")

if(towline_with_cuda)
  towline_add_sources(cuda device/cuda/driver.cpp device/cuda/pinned.cpp device/cuda/pool.cpp device/cuda/gpu_thread.cpp
    device/cuda/gpu.cpp device/cuda/gpus.cpp)
  target_include_directories(towline_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
else()
  towline_add_sources(cuda device/cuda/host_only.cpp)
endif()
