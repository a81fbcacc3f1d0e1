# Programs that were written for a release, and that every later one must run as they are.
set(here ${CMAKE_CURRENT_SOURCE_DIR})
add_test(NAME compatibility.0.1.0.unchanged COMMAND ${here}/unchanged 0.1.0)

# A sanitized library links only into sanitized programs.
if(TOWLINE_SANITIZE OR NOT TOWLINE_INSTALL)
  return()
endif()

get_filename_component(cmake_dir ${CMAKE_COMMAND} DIRECTORY)
function(add_frozen_test release script)
  towline_add_test(compatibility.${release}.${script} RANKS 0 COMMAND ${here}/run ${release}/${script} ${ARGN}
    ENVIRONMENT "PATH=${cmake_dir}:$ENV{PATH}" CXX=${CMAKE_CXX_COMPILER} CMAKE_GENERATOR=${CMAKE_GENERATOR}
      MPICXX=${MPI_CXX_COMPILER} BUILD=${PROJECT_BINARY_DIR} SOURCE=${PROJECT_SOURCE_DIR})
endfunction()

add_frozen_test(0.1.0 find-package)
add_frozen_test(0.1.0 build-options -DBoost_DIR=${Boost_DIR} -Dspdlog_DIR=${spdlog_DIR} -DCatch2_DIR=${Catch2_DIR}
  -Dnlohmann_json_DIR=${nlohmann_json_DIR})
add_frozen_test(0.1.0 scripts)

find_package(PkgConfig QUIET)
if(PkgConfig_FOUND)
  add_frozen_test(0.1.0 pkg-config)
endif()
foreach(program bench info trainer)
  if(TARGET towline-${program})
    add_frozen_test(0.1.0 ${program})
  endif()
endforeach()
