# What sitecustomize.py loads: the library's simulated driver, a CUDA runtime over it, and torch's kernels.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulated-cuda)
add_compile_options(-Wall -Wextra -O1)
include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})

add_subdirectory(../../../tests/cuda/simulator driver)

add_library(simulated_runtime SHARED runtime.cpp)
target_link_libraries(simulated_runtime PRIVATE towline_simulated_cuda ${CMAKE_DL_LIBS})

add_library(simulated_kernels MODULE kernels.cpp)
target_link_libraries(simulated_kernels PRIVATE simulated_runtime towline_simulated_cuda torch_libraries)
