if(NOT towline_with_cuda)
  return()
endif()

add_subdirectory(simulator)
get_target_property(simulator_dir towline_simulated_cuda LIBRARY_OUTPUT_DIRECTORY)

add_executable(towline_test_cuda
  gpu.cpp launches.cpp operations.cpp driver_test.cpp faults_test.cpp footprint_test.cpp gates_test.cpp operations_test.cpp
  field_test.cpp gate_delay.cpp isolation_test.cpp races_test.cpp staging_test.cpp)
target_link_libraries(towline_test_cuda PRIVATE towline::towline towline_test_main)
target_include_directories(towline_test_cuda PRIVATE ${PROJECT_SOURCE_DIR})
if(TARGET towline-status)
  target_compile_definitions(towline_test_cuda PRIVATE "STATUS_PROGRAM=\"$<TARGET_FILE:towline-status>\"")
endif()
add_executable(towline_with_gpu with_gpu.cpp)
set_target_properties(towline_test_cuda PROPERTIES UNITY_BUILD ON)
foreach(target towline_test_cuda towline_with_gpu)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS})
endforeach()
add_dependencies(towline_test_cuda towline_simulated_cuda towline_with_gpu)

set(kernels ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
target_compile_definitions(towline_test_cuda PRIVATE "KERNELS_FILE=\"${kernels}\"")
include(${PROJECT_SOURCE_DIR}/bench/nvcc.cmake)
if(towline_with_nvcc)
  if(CMAKE_CUDA_HOST_COMPILER)
    set(host_compiler -ccbin ${CMAKE_CUDA_HOST_COMPILER})
  endif()
  add_custom_command(OUTPUT ${kernels} DEPENDS kernels.cu kernels.hpp VERBATIM
    COMMAND ${CMAKE_CUDA_COMPILER} ${host_compiler} -fatbin -arch=all-major -o ${kernels} ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu)
  target_sources(towline_test_cuda PRIVATE ${kernels})
endif()

include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_CXX)
set(CMAKE_REQUIRED_QUIET ON)
check_cxx_source_compiles("
  #include <mpi.h>
  #include <mpi-ext.h>
  static_assert(MPIX_CUDA_AWARE_SUPPORT);
  int main() {}" TOWLINE_MPI_IS_CUDA_AWARE)

# Runs the cases with these Catch2 tags as cuda.<name> on the simulated driver, or with REAL as gpu.<name> on a real
# one. Unless it is AWARE, a CUDA-aware Open MPI has its support switched off: a device pointer would crash it.
# Each rank runs UNDER a command. With REAL, the launcher runs under a GUARD, which may skip the test.
function(add_device_test name tags)
  cmake_parse_arguments(PARSE_ARGV 2 arg "REAL;AWARE" "" "RANKS;ENVIRONMENT;LABELS;UNDER;GUARD")
  if(arg_AWARE)
    list(APPEND arg_ENVIRONMENT OMPI_MCA_opal_cuda_support=1)
  else()
    list(APPEND arg_ENVIRONMENT OMPI_MCA_accelerator=null)
  endif()
  if(arg_REAL)
    set(name gpu.${name})
    set(seconds 90)
    list(APPEND arg_LABELS gpu)
    list(PREPEND towline_launch $<TARGET_FILE:towline_with_gpu> ${arg_GUARD})
  else()
    set(name cuda.${name})
    set(seconds 300)
  endif()
  towline_add_test(${name} RANKS ${arg_RANKS} TIMEOUT ${seconds} LABELS ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT}
    COMMAND ${arg_UNDER} $<TARGET_FILE:towline_test_cuda> "${tags}")
  if(NOT arg_REAL)
    list(TRANSFORM arg_RANKS PREPEND ${name}.np OUTPUT_VARIABLE tests)
    set_tests_properties(${tests} PROPERTIES ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${simulator_dir})
  endif()
endfunction()

set(small_chunks TOWLINE_CHUNK_BYTES=16384)
set(smallest_pools ${small_chunks} TOWLINE_PINNED_BYTES=49152)
set(one_queue CUDA_DEVICE_MAX_CONNECTIONS=1)
set(over_mpi TOWLINE_SHARED_MEMORY=false)
set(delays SIMULATED_CUDA_DELAY_US=300)

add_device_test(driver [driver] RANKS 0)
add_device_test(driver_one_queue [driver] RANKS 0 ENVIRONMENT ${one_queue})
if(NOT TOWLINE_SANITIZE)  # A sanitizer takes over a minute on chunks of the default size.
  add_device_test(plain [device] RANKS 2)
  add_device_test(smallest_pools [device] RANKS 3 ENVIRONMENT ${smallest_pools} ${delays} SIMULATED_CUDA_SEED=4)
endif()
add_device_test(alone [device] RANKS 0 ENVIRONMENT ${small_chunks})
add_device_test(delays [device] RANKS 3 ENVIRONMENT ${small_chunks} ${delays} SIMULATED_CUDA_SEED=1)
add_device_test(one_queue [device] RANKS 2 ENVIRONMENT ${small_chunks} ${one_queue})
add_device_test(smallest_pools [device] RANKS 2 ENVIRONMENT ${smallest_pools} ${delays} SIMULATED_CUDA_SEED=2)
add_device_test(mpi [device] RANKS 2 ENVIRONMENT ${smallest_pools} ${delays} ${over_mpi})
add_device_test(joined [device] RANKS 2 ENVIRONMENT ${smallest_pools} ${delays} JOINED_WORLDS=1 TOWLINE_SHARED_MEMORY=false)
add_device_test(nodes [device] RANKS 3 ENVIRONMENT ${small_chunks} ${delays} TOWLINE_SMALL_COLLECTIVE_BYTES=1KiB
  UNDER ${PROJECT_SOURCE_DIR}/tests/api/on-hosts a,b,a)
add_device_test(nodes "[races],ranks mix*" RANKS 4 ENVIRONMENT ${small_chunks} TOWLINE_SMALL_COLLECTIVE_BYTES=1KiB
  UNDER ${PROJECT_SOURCE_DIR}/tests/api/on-hosts a,a,b,b)
add_device_test(launch_blocking [gates] RANKS 2 ENVIRONMENT ${small_chunks} CUDA_LAUNCH_BLOCKING=1)
add_device_test(faults [faults] RANKS 0 2 3 ENVIRONMENT ${smallest_pools} ${delays} SIMULATED_CUDA_SEED=3)
add_device_test(frozen_peer [frozen-peer] RANKS 3)
add_device_test(frozen_peer_mpi [frozen-peer] RANKS 3 ENVIRONMENT ${over_mpi})
add_device_test(fresh [fresh] RANKS 2)
add_device_test(exit [exit] RANKS 2)
add_device_test(late_exit [late-exit] RANKS 2)
add_device_test(large [large] RANKS 2 LABELS large)

set(direct TOWLINE_CUDA_DIRECT=1)
if(TOWLINE_MPI_IS_CUDA_AWARE)
  add_device_test(direct [direct] AWARE RANKS 2 3 ENVIRONMENT ${direct} ${small_chunks} ${delays})
  add_device_test(staged_over_aware_mpi [device] AWARE RANKS 2 ENVIRONMENT ${over_mpi} ${delays})
else()
  add_device_test(direct_refused [direct-refused] RANKS 2)
endif()

if(NOT towline_with_nvcc)
  message(STATUS "Towline: leaving out the tests on a real GPU, as their kernels need nvcc")
  return()
endif()

# On a real driver. Ranks take turns on a shared GPU, so these keep to two. The longest come first, and the plain run
# is in parts, so that a case that hangs takes few others with it.
set(portable [device]~[simulator])
# The tests make many streams, which must not share queues by chance. The field cases also run with the default.
set(own_queues CUDA_DEVICE_MAX_CONNECTIONS=32)
find_program(TOWLINE_COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
if(TOWLINE_COMPUTE_SANITIZER)
  # Some calls fail by design, such as a pointer query before cuInit, so only memory errors count.
  set(sanitizer ${TOWLINE_COMPUTE_SANITIZER} --error-exitcode 1 --report-api-errors no)
  add_device_test(compute_sanitizer ${portable}~[long-hold] REAL RANKS 2
    ENVIRONMENT ${small_chunks} TEST_KERNELS_TAKE_TURNS=1 UNDER ${sanitizer}
    GUARD ${CMAKE_CURRENT_SOURCE_DIR}/if-sanitizer-runs gpu.compute_sanitizer.np2 ${TOWLINE_COMPUTE_SANITIZER}
      $<TARGET_FILE:towline_test_cuda>)
endif()
add_device_test(one_queue ${portable} REAL RANKS 2 ENVIRONMENT ${one_queue})
add_device_test(launch_blocking ${portable}~[long-hold] REAL RANKS 2 ENVIRONMENT CUDA_LAUNCH_BLOCKING=1)
add_device_test(eager_loading ${portable} REAL RANKS 2 ENVIRONMENT CUDA_MODULE_LOADING=EAGER ${own_queues})
add_device_test(smallest_pools ${portable} REAL RANKS 2 ENVIRONMENT ${smallest_pools} ${own_queues})
add_device_test(mpi ${portable} REAL RANKS 2 ENVIRONMENT ${over_mpi} ${own_queues})
if(TOWLINE_MPI_IS_CUDA_AWARE)
  add_device_test(staged_over_aware_mpi ${portable} AWARE REAL RANKS 2 ENVIRONMENT ${over_mpi} ${own_queues})
  add_device_test(direct [direct] AWARE REAL RANKS 2 ENVIRONMENT ${direct} ${own_queues})
endif()
set(others ${portable})
foreach(part gates field races isolation staging)
  add_device_test(${part} [${part}]~[simulator] REAL RANKS 2 ENVIRONMENT ${own_queues})
  string(APPEND others ~[${part}])
endforeach()
add_device_test(operations ${others} REAL RANKS 2 ENVIRONMENT ${own_queues})
add_device_test(field_with_default_queues [field] REAL RANKS 2)
add_device_test(large [large] REAL RANKS 2 LABELS large)
# These fill the GPU, and their transfers must end while they do.
set_tests_properties(gpu.field.np2 gpu.field_with_default_queues.np2 gpu.isolation.np2 gpu.large.np2
  PROPERTIES RESOURCE_LOCK whole_gpu)
add_device_test(driver [driver] REAL RANKS 0 ENVIRONMENT ${own_queues})
add_device_test(fresh [fresh] REAL RANKS 2)
add_device_test(exit [exit] REAL RANKS 2)
add_device_test(late_exit [late-exit] REAL RANKS 2)
