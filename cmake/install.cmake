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

file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(pc_requires "")
set(pc_libs -ltowline -pthread)
if(towline_library_type STREQUAL STATIC_LIBRARY)
  # With no shared library beside it, every link needs these, so they are not left to `pkg-config --static`.
  # MPI is named by its files: its own pkg-config name differs between vendors, and may belong to another MPI.
  set(pc_requires spdlog)
  list(APPEND pc_libs ${MPI_CXX_LINK_FLAGS} ${MPI_CXX_LIBRARIES} -ldl)
endif()
list(JOIN pc_libs " " pc_libs)
configure_file(cmake/towline.pc.in towline.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/towline.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  set(CPACK_SYSTEM_NAME linux-${CMAKE_SYSTEM_PROCESSOR})
  include(CPack)
endif()
