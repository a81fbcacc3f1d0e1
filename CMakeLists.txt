cmake_minimum_required(VERSION 3.22)
set(parent_version "${CMAKE_PROJECT_VERSION}")
project(towline VERSION 0.3.0 LANGUAGES CXX DESCRIPTION "Thread-safe asynchronous communication over MPI and CUDA")

option(TOWLINE_BUILD_PROGRAMS "Build towline-info, towline-status, towline-bench and the examples" ${PROJECT_IS_TOP_LEVEL})
option(TOWLINE_CUDA "Support CUDA memory and streams, if the toolkit's headers are found" ON)
option(TOWLINE_INSTALL "Generate the install rules" ${PROJECT_IS_TOP_LEVEL})

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/top_level.cmake)
elseif(parent_version STREQUAL "")
  # project() has lent our version to a parent that has none, whose packages would then carry it.
  foreach(part "" _MAJOR _MINOR _PATCH _TWEAK)
    unset(CMAKE_PROJECT_VERSION${part} CACHE)
  endforeach()
endif()
if(TOWLINE_INSTALL)
  include(GNUInstallDirs)
endif()

find_package(MPI REQUIRED COMPONENTS CXX)
find_package(Threads REQUIRED)
if(NOT TARGET Boost::headers)
  find_package(Boost 1.71 CONFIG REQUIRED)
endif()
if(NOT TARGET spdlog::spdlog_header_only)
  find_package(spdlog REQUIRED)
endif()
if(NOT TARGET nlohmann_json::nlohmann_json)
  find_package(nlohmann_json 3.9 REQUIRED)
endif()
if(TOWLINE_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(TOWLINE_CUDA AND CUDAToolkit_FOUND)
  set(towline_with_cuda ON)
  message(STATUS "Towline: building with CUDA ${CUDAToolkit_VERSION}")
else()
  set(towline_with_cuda OFF)
  message(STATUS "Towline: building host-only, as the CUDA toolkit was not found or TOWLINE_CUDA is off")
endif()

# The library's code as objects, which the tests of its insides link too.
add_library(towline_objects OBJECT)
function(towline_add_sources group)
  target_sources(towline_objects PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY towline_objects PROPERTIES UNITY_GROUP ${group})
endfunction()
add_subdirectory(progress)
add_subdirectory(runtime)
# Each folder compiles as one unit: that is several times quicker, and lets the engine's parts inline into one another.
set_target_properties(towline_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_features(towline_objects PUBLIC cxx_std_20)
target_compile_options(towline_objects PRIVATE -fno-semantic-interposition)
target_compile_definitions(towline_objects PRIVATE TOWLINE_VERSION="${PROJECT_VERSION}" OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_include_directories(towline_objects PUBLIC include .)
# spdlog, fmt and nlohmann-json are compiled in, under names of our own. A program may have another version or
# configuration of them, and the linker would mix the two.
target_compile_definitions(towline_objects
  PUBLIC spdlog=towline_spdlog fmt=towline_fmt FMT_HEADER_ONLY=1 nlohmann=towline_nlohmann)
target_link_libraries(towline_objects
  PUBLIC MPI::MPI_CXX Boost::headers spdlog::spdlog_header_only nlohmann_json::nlohmann_json
    Threads::Threads ${CMAKE_DL_LIBS})

add_library(towline $<TARGET_OBJECTS:towline_objects>)
add_library(towline::towline ALIAS towline)
# A minor release may add fields to the headers' structs, so it gets a new soname.
set_target_properties(towline PROPERTIES LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Pool threads and exit handlers outlive a dlclose, so the library is never unloaded.
target_link_options(towline PRIVATE
  LINKER:-z,nodelete,-Bsymbolic-functions "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
target_compile_features(towline PUBLIC cxx_std_20)
target_include_directories(towline PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(towline PUBLIC Threads::Threads PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})

if(TOWLINE_BUILD_PROGRAMS)
  add_subdirectory(bench)
  add_subdirectory(status)
  add_subdirectory(examples)
endif()
if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  add_subdirectory(tests)
endif()
if(TOWLINE_INSTALL)
  include(cmake/install.cmake)
endif()
