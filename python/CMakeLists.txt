# The PyTorch backend. pip builds this project, which takes in the library; the library's own build never comes here.
cmake_minimum_required(VERSION 3.22)
project(towline_python LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

include(cmake/dependencies.cmake)
add_compile_definitions(_GLIBCXX_USE_CXX11_ABI=${torch_abi})

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(BUILD_SHARED_LIBS OFF)

add_library(torch_libraries INTERFACE)
target_include_directories(torch_libraries SYSTEM INTERFACE
  ${torch_dir}/include ${torch_dir}/include/torch/csrc/api/include)
# `import torch` has loaded its libraries before ours, so their folder stays out of the run path.
target_link_options(torch_libraries INTERFACE -L${torch_dir}/lib)
target_link_libraries(torch_libraries INTERFACE c10 torch_cpu)

# torch's headers take most of the time, so the backend is one unit.
Python_add_library(_backend MODULE WITH_SOABI
  backend/arguments.cpp backend/backend.cpp backend/calls.cpp backend/dtypes.cpp backend/errors.cpp
  backend/gate.cpp backend/group.cpp backend/hazards.cpp backend/interpreter.cpp backend/module.cpp
  backend/operation.cpp backend/region.cpp backend/regrouping.cpp backend/side_stream.cpp backend/sparse.cpp
  backend/staging.cpp backend/work.cpp backend/world.cpp)
set_target_properties(_backend PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_definitions(_backend PRIVATE USE_DISTRIBUTED)
target_compile_options(_backend PRIVATE -Wall -Wextra -O2)
target_link_options(_backend PRIVATE LINKER:--exclude-libs,ALL)
target_link_libraries(_backend PRIVATE towline::towline torch_libraries torch_python ${CMAKE_DL_LIBS})

add_subdirectory(.. library)
# The library's other programs would need more packages.
add_subdirectory(../bench/info info)
add_subdirectory(../status status)
get_directory_property(library_version DIRECTORY .. DEFINITION PROJECT_VERSION)
if(SKBUILD AND NOT SKBUILD_PROJECT_VERSION VERSION_EQUAL library_version)
  message(FATAL_ERROR "pyproject.toml has version ${SKBUILD_PROJECT_VERSION}, but the library has ${library_version}")
endif()

option(TOWLINE_SIMULATED_GPU "Build the simulated GPU of the tests, for PyPI's torch. It is never installed." OFF)
if(TOWLINE_SIMULATED_GPU)
  add_subdirectory(tests/simulated_gpu)
endif()

# run_path(target way): `way` leads from its installed folder to the environment's lib, where PyPI's Open MPI goes.
function(run_path target way)
  if(NOT MPI_HOME OR mpi_is_pypis)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN/${way}")
  endif()
  # PyPI's may lie in pip's temporary environment, where somebody else could put a library later.
  if(NOT mpi_is_pypis)
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  # So that LD_LIBRARY_PATH, which a cluster's modules set, comes first.
  target_link_options(${target} PRIVATE LINKER:--enable-new-dtags)
endfunction()
run_path(_backend ../../..)
run_path(towline-info ../lib)

configure_file(_build.py.in _build.py @ONLY)
if(SKBUILD)
  install(TARGETS towline-info towline-status DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
install(TARGETS _backend DESTINATION towline)
install(FILES ${PROJECT_BINARY_DIR}/_build.py DESTINATION towline)
