# The installation finds its own parts by relative paths, so it can be moved, or packed as an archive.
include(CMakePackageConfigHelpers)
get_target_property(towline_library_type towline TYPE)

# An MPI outside the loader's path must still be found once installed.
set_target_properties(towline PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS towline EXPORT towline-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/towline TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/towline)
install(EXPORT towline-targets NAMESPACE towline:: DESTINATION ${package_dir})
configure_package_config_file(cmake/towline-config.cmake.in towline-config.cmake INSTALL_DESTINATION ${package_dir})
# This is about source code, which every later release still compiles. The soname is about binaries.
write_basic_package_version_file(towline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/towline-config.cmake ${PROJECT_BINARY_DIR}/towline-config-version.cmake
  DESTINATION ${package_dir})

include(cmake/pkg_config.cmake)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
