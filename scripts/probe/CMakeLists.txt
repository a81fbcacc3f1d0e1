# Tells dependencies.sh which libraries CMake can find, by their Debian names.
cmake_minimum_required(VERSION 3.22)
project(probe LANGUAGES CXX)

function(probe debian_name package)
  find_package(${package} ${ARGN} QUIET)
  if(${package}_FOUND)
    message(STATUS "provided: ${debian_name}")
  endif()
endfunction()

probe(libopenmpi-dev MPI)
probe(libboost-dev Boost 1.71 CONFIG)
probe(libspdlog-dev spdlog)
probe(nlohmann-json3-dev nlohmann_json 3.9)
probe(catch2 Catch2)
probe(libcli11-dev CLI11)
probe(libeigen3-dev Eigen3 NO_MODULE)
probe(zlib1g-dev ZLIB)
