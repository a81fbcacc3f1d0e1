set(here ${CMAKE_CURRENT_SOURCE_DIR})

# A test that passes if the job exits with `status`, and a line of its output matches `pattern`.
function(expect name status pattern)
  list(PREPEND towline_launch ${here}/expect ${status} ${pattern})
  towline_add_test(${name} ${ARGN})
endfunction()

add_test(NAME scripts.report_on_gpus COMMAND ${here}/gpu-report)
add_test(NAME scripts.skip_a_refused_sanitizer COMMAND ${here}/sanitizer-refused)
add_test(NAME scripts.explain_their_use COMMAND ${here}/usage)

if(NOT TOWLINE_BUILD_PROGRAMS)
  return()
endif()

set(info $<TARGET_FILE:towline-info>)
expect(info.self_test 0 "^Self-test: passed" RANKS 2 3 COMMAND ${info})
expect(info.gives_the_version 0 "^Towline ${PROJECT_VERSION}$" RANKS 0 COMMAND ${info})
expect(info.gives_only_the_version 0 "^Towline ${PROJECT_VERSION}$" RANKS 0 COMMAND ${info} --version)
expect(info.gives_the_thread_level 0 MPI_THREAD_MULTIPLE RANKS 0 COMMAND ${info})
expect(info.advises_a_launcher 0 "There is one rank.*mpirun" RANKS 0 COMMAND ${info})
expect(info.marks_changed_settings 0 "TOWLINE_WINDOW_CHUNKS=3 +.default" RANKS 0 COMMAND ${info}
  ENVIRONMENT TOWLINE_WINDOW_CHUNKS=3)
expect(info.names_the_path 0 "path: shared memory to ranks 0,2" RANKS 3 COMMAND ${info})
expect(info.says_why_not 0 "path: MPI .TOWLINE_SHARED_MEMORY is off on rank 0. to rank 1" RANKS 2 COMMAND ${info}
  ENVIRONMENT TOWLINE_SHARED_MEMORY=off)
expect(info.names_a_bad_setting 1 TOWLINE_CHUNK_BYTES RANKS 0 COMMAND ${info} ENVIRONMENT TOWLINE_CHUNK_BYTES=lots)
expect(info.refuses_unknown_flags 2 "unknown argument '--probe'" RANKS 0 COMMAND ${info} --probe)
expect(info.probe_needs_a_gpu 1 "CUDA|cuInit" RANKS 2 COMMAND ${info} --probe-direct ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
if(TARGET towline_simulated_cuda)
  set(simulated ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:towline_simulated_cuda>:$ENV{LD_LIBRARY_PATH})
  expect(info.lists_simulated_gpus 0 "rank 1: .* GPU.s., the first" RANKS 2 COMMAND ${info} ${simulated}
    OMPI_MCA_accelerator=null)
  if(TOWLINE_MPI_IS_CUDA_AWARE)
    expect(info.probes_the_simulated_driver 0 "^Direct mode works" RANKS 2 COMMAND ${info} --probe-direct ${simulated}
      OMPI_MCA_opal_cuda_support=1)
  else()
    expect(info.probe_says_why_not 1 "MPI.*CUDA|CUDA.*MPI" RANKS 2 COMMAND ${info} --probe-direct ${simulated})
  endif()
endif()

if(TARGET towline-status)
  set(status RANKS 0 COMMAND $<TARGET_FILE:towline-status>)
  expect(status.finds_no_job 3 "found no job of yours in or below process 99999999" ${status} 99999999)
  expect(status.refuses_unknown_flags 2 "unknown argument .--jsn." ${status} --jsn)
  expect(status.takes_units 3 "found no job" ${status} 99999999 --after "1.5 MIN")
  expect(status.refuses_unknown_units 2 "takes a time, such as 30s or 2min, not .1 parsec." ${status} --after "1 parsec")
  expect(status.gives_the_version 0 "^Towline ${PROJECT_VERSION}$" ${status} --version)
endif()

towline_add_test(example.shell_loop RANKS 0 COMMAND ${here}/shell-loop $<TARGET_FILE:towline-shell-loop>)
expect(example.stencil 0 "equal one rank.s, bit for bit" RANKS 3 COMMAND $<TARGET_FILE:towline-stencil> 50 200)

if(TARGET towline-trainer)
  set(trainer $<TARGET_FILE:towline-trainer>)
  set(TOWLINE_DATASET_DIR /usr/share/datasets/fashion-mnist CACHE PATH "Fashion-MNIST, for the trainer's test")
  if(EXISTS ${TOWLINE_DATASET_DIR})
    expect(trainer.learns 0 "accuracy [6-9][0-9].*identical on all ranks" RANKS 0 2 3
      COMMAND ${trainer} --short --data ${TOWLINE_DATASET_DIR})
    expect(resilient.outlives_a_rank 0 "accuracy 8[0-9].*identical on all ranks" RANKS 0
      COMMAND ${PROJECT_SOURCE_DIR}/examples/resilient/kill-one $<TARGET_FILE:towline-resilient> --epochs 1
        --data ${TOWLINE_DATASET_DIR})
    towline_add_test(sharded.learns_as_the_trainer RANKS 0
      COMMAND ${here}/same-accuracy ${trainer} $<TARGET_FILE:towline-sharded> ${TOWLINE_DATASET_DIR})
  else()
    message(STATUS "Towline: leaving out the trainer's run, as ${TOWLINE_DATASET_DIR} is missing")
  endif()
  towline_add_test(trainer.names_faults_in_datasets RANKS 0 COMMAND ${here}/bad-datasets ${trainer})
  expect(trainer.refuses_bad_epochs 1 "--epochs takes a whole number" RANKS 0 COMMAND ${trainer} --epochs 2x)
  expect(trainer.refuses_unknown_flags 1 "unknown argument '--fast'" RANKS 0 COMMAND ${trainer} --fast)
endif()

if(TARGET towline-streams)
  set(streams $<TARGET_FILE:towline-streams>)
  set(on_gpu 0 "rank 1: all .* values are right" RANKS 2 LABELS gpu TIMEOUT 60 COMMAND)
  expect(gpu.example ${on_gpu} ${streams})
  expect(gpu.example_one_queue ${on_gpu} ${streams} ENVIRONMENT CUDA_DEVICE_MAX_CONNECTIONS=1)
  expect(gpu.example_launch_blocking ${on_gpu} ${streams} ENVIRONMENT CUDA_LAUNCH_BLOCKING=1)
  expect(example.says_it_has_no_gpu 77 "no usable GPU" RANKS 0 COMMAND ${streams} ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endif()

if(NOT TARGET towline-bench)
  return()
endif()
set(bench $<TARGET_FILE:towline-bench>)

# The benchmark's last row appears, and no value is wrong.
function(expect_row benchmark row ranks)
  expect(bench.${benchmark} 0 "${row} +-?[0-9]" RANKS ${ranks} COMMAND ${bench} ${benchmark} --rounds 1 ${ARGN})
endfunction()

set(briefly --seconds 0.001)
expect_row(overlap "MPI_Test each ms: OVERLAP" 2 --size 256KiB --compute 0.5)
expect_row(idle "slowdown beside a pending receive" 2 --seconds 0.02)
expect_row(latency "64KiB +Towline / floor" 2 --sizes 4,64k ${briefly})
expect_row(buckets "MPI_Iallreduce: 1 MiB beside them" 3 --size 64KiB --count 3)
expect(bench.floor 0 "floor +8[.]39 ms" RANKS 3 COMMAND ${PROJECT_SOURCE_DIR}/tests/api/on-hosts a,b,a ${bench} all_reduce
  --size 1MiB --link-gbits 1 --rounds 1 ${briefly})
expect_row(rate "3 +MPI from one thread" 2 --threads 1,3 --window 8 ${briefly})
expect_row(bandwidth "1MiB +MPI_Isend in windows" "2;4" --sizes "4,1 MiB" --window 3 ${briefly})
expect_row(fairness "worst round trip / a chunk's time" 2 --size 4MiB)
expect_row(loopback "64KiB +bare socket" 2 --sizes 8,64k ${briefly})
expect_row(in_flight "MPI_Allreduce, one by one" 3 --count 20 ${briefly})
expect_row(chain "Towline, shuffled: each" 3 --sizes 4,64k --counts 50 ${briefly})
expect_row(matching "MPI: in reverse / in order" 2 --count 500)
expect_row(steady "1MiB +MPI_Allreduce" 2 --count 200 --size 1MiB)
expect_row(scale "sends first: memory each / at the fewest" 2 --counts 100,1000 --channels 10,100)
expect_row(collectives "100KiB +MPI_Ialltoallv" "0;2;3" --sizes 4,100KiB --seconds 1e-6)
expect_row(out_of_place "64KiB +MPI_Reduce" 3 --sizes 4,64k ${briefly})
expect_row(value "all_reduce of one element" 2 ${briefly})
expect_row(barrier MPI_Barrier 2 ${briefly})
foreach(collective broadcast reduce all_reduce gather scatter all_gather reduce_scatter all_to_all gather_v scatter_v
    all_gather_v all_to_all_v scan exclusive_scan)
  expect_row(${collective} "64KiB +Towline" 2 --size 64KiB --only towline ${briefly})
endforeach()

expect(bench.takes_values_as_the_settings_do 0 "^ +1536KiB +MPI_Allreduce" RANKS 2
  COMMAND ${bench} ALL_REDUCE --Sizes "1.5 MB" --only MPI --rounds 1e0 --seconds 1MS)
expect(bench.gives_the_version 0 "^Towline ${PROJECT_VERSION}$" RANKS 0 COMMAND ${bench} --version)
expect(bench.refuses_a_full_disk 1 "--csv: cannot write /dev/full: No space" RANKS 2 COMMAND ${bench} barrier --csv /dev/full)
expect(bench.prints_csv 0 "^all_reduce,2,bytes,2048,\"MPI_Allreduce\",s(,[0-9.e+-]+){5},0$" RANKS 2
  COMMAND ${bench} all-reduce --min-size 1KiB --max-size 2KiB --rounds 1 ${briefly} --csv)
add_library(towline_spoil_allgather MODULE spoil_allgather.cpp)
target_link_libraries(towline_spoil_allgather PRIVATE MPI::MPI_CXX)
add_library(towline_coarse_sleep MODULE coarse_sleep.cpp)
if(NOT TOWLINE_SANITIZE)
  expect(bench.prints_the_shortest_sleep 0 "^# The shortest sleep takes [0-9.]+ ms" RANKS 2
    COMMAND env LD_PRELOAD=$<TARGET_FILE:towline_coarse_sleep> ${bench} latency --size 4 --only mpi --rounds 1 ${briefly})
  expect(bench.fails_on_wrong_values 1 "FAILED: [0-9]+ values arrived wrong" RANKS 2
    COMMAND env LD_PRELOAD=$<TARGET_FILE:towline_spoil_allgather> ${bench} all_gather --size 64 --rounds 1 ${briefly})
endif()

function(expect_refusal name status pattern)
  expect(bench.refuses_${name} ${status} "${pattern}" RANKS 0 COMMAND ${bench} ${ARGN})
endfunction()

expect_refusal(no_benchmark 2 "name is required")
expect_refusal(unknown_benchmarks 2 "not expected: overlop" overlop)
expect_refusal(unknown_units 2 "--sizes.*parsec" latency --sizes 3parsec)
expect_refusal(partial_floats 2 "not a multiple of 4" latency --sizes 6)
expect_refusal(backward_sweeps 2 "--min-size is above" bandwidth --min-size 2MiB --max-size 1MiB)
expect_refusal(no_threads 2 "--threads" rate --threads 0)
expect_refusal(one_rank_for_pairs 1 "even number of ranks" latency)
expect_refusal(unwritable_csv 1 "cannot write /dev/null/out.csv" barrier --csv /dev/null/out.csv)

get_target_property(bench_sources towline-bench SOURCES)
if("device/kernel.cu" IN_LIST bench_sources)
  expect(gpu.bench 0 "^ +4MiB +Towline +[0-9]" RANKS 2 LABELS gpu TIMEOUT 60
    COMMAND ${bench} --device --sizes 4,4MiB --rounds 1 ${briefly})
  set(no_gpu 77 "no usable GPU" RANKS 0 ENVIRONMENT CUDA_VISIBLE_DEVICES=-1 COMMAND ${bench})
  expect(bench.says_it_has_no_gpu ${no_gpu} --device --cuda-aware)
  foreach(benchmark overlap bandwidth all_reduce)
    expect(bench.says_it_has_no_gpu.${benchmark} ${no_gpu} ${benchmark} --device --cuda-aware)
  endforeach()
  expect(bench.says_it_has_no_gpu.submit ${no_gpu} submit --device)
else()
  expect_refusal(device_without_nvcc 2 nvcc --device)
endif()

find_program(TOWLINE_PYTHON python3 HINTS /usr/bin)
execute_process(COMMAND ${TOWLINE_PYTHON} -c "import matplotlib" RESULT_VARIABLE no_matplotlib ERROR_QUIET)
if(no_matplotlib EQUAL 0)
  towline_add_test(bench.plots RANKS 0 COMMAND ${here}/plots ${TOWLINE_PYTHON} ${bench})
endif()
