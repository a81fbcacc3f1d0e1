include(CMakePackageConfigHelpers)
set(towline_package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/towline)
get_target_property(towline_library_type towline TYPE)

# An MPI outside the loader's path must still be found once installed.
set_target_properties(towline PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS towline EXPORT towline-targets)
install(DIRECTORY include/towline TYPE INCLUDE)
install(EXPORT towline-targets NAMESPACE towline:: DESTINATION ${towline_package_dir})
configure_package_config_file(cmake/towline-config.cmake.in towline-config.cmake
  INSTALL_DESTINATION ${towline_package_dir})
write_basic_package_version_file(towline-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/towline-config.cmake ${PROJECT_BINARY_DIR}/towline-config-version.cmake
  DESTINATION ${towline_package_dir})
