add_library(towline_simulated_cuda SHARED
  capture.cpp contexts.cpp copies.cpp driver.cpp launches.cpp memory.cpp pointers.cpp queues.cpp streams.cpp)
target_include_directories(towline_simulated_cuda INTERFACE .)
target_include_directories(towline_simulated_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
find_package(Threads REQUIRED)
target_link_libraries(towline_simulated_cuda PRIVATE Threads::Threads)
target_link_options(towline_simulated_cuda PRIVATE -Wl,-z,nodelete)
# It lies in a folder of its own, so only a test that names that folder finds it.
set_target_properties(towline_simulated_cuda PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated-cuda UNITY_BUILD ON)
