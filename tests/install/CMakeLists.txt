# A sanitized library links only into sanitized programs.
if(TOWLINE_SANITIZE)
  return()
endif()
set(here ${CMAKE_CURRENT_SOURCE_DIR})

if(BUILD_SHARED_LIBS)
  add_test(NAME install.exports COMMAND ${here}/exports $<TARGET_FILE:towline> ${PROJECT_VERSION})
endif()

get_filename_component(cmake_dir ${CMAKE_COMMAND} DIRECTORY)
set(tools "PATH=${cmake_dir}:$ENV{PATH}" CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR}
  "SPDLOG_HEADERS=$<JOIN:$<TARGET_PROPERTY:spdlog::spdlog_header_only,INTERFACE_INCLUDE_DIRECTORIES>,:>")
towline_add_test(install.options RANKS 0 ENVIRONMENT ${tools} MPICXX=${MPI_CXX_COMPILER}
  COMMAND ${here}/options -DBoost_DIR=${Boost_DIR} -Dspdlog_DIR=${spdlog_DIR} -DCatch2_DIR=${Catch2_DIR})

find_package(Git QUIET)
find_package(PkgConfig QUIET)
if(NOT Git_FOUND OR NOT PkgConfig_FOUND)
  message(STATUS "Towline: leaving out the tests of outside projects, as they need git and pkg-config")
  return()
endif()

if(TOWLINE_INSTALL)
  towline_add_test(install.archive RANKS 0 COMMAND ${here}/archive ${PROJECT_BINARY_DIR} ENVIRONMENT ${tools})
endif()
towline_add_test(install.subproject RANKS 0 ENVIRONMENT ${tools}
  COMMAND ${here}/subproject -DMPI_CXX_COMPILER=${MPI_CXX_COMPILER} -DMPIEXEC_EXECUTABLE=${MPIEXEC_EXECUTABLE}
    -DBoost_DIR=${Boost_DIR} -Dspdlog_DIR=${spdlog_DIR} -Dnlohmann_json_DIR=${nlohmann_json_DIR}
    -DCMAKE_COMPILE_WARNING_AS_ERROR=${TOWLINE_WERROR})
