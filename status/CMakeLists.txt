# It needs neither MPI nor the library, so it starts at once on any node.
add_executable(towline-status main.cpp client.cpp output.cpp ../progress/status/diagnosis.cpp ../progress/status/snapshot.cpp)
set_target_properties(towline-status PROPERTIES UNITY_BUILD ON)
target_compile_features(towline-status PRIVATE cxx_std_20)
# It is never in a hurry, and more would take twice as long to compile.
target_compile_options(towline-status PRIVATE -O1)
target_compile_definitions(towline-status PRIVATE FMT_HEADER_ONLY=1 TOWLINE_VERSION="${towline_VERSION}")
target_include_directories(towline-status PRIVATE .. ../include)
target_link_libraries(towline-status
  PRIVATE Boost::headers nlohmann_json::nlohmann_json spdlog::spdlog_header_only Threads::Threads)
if(TOWLINE_INSTALL)
  install(TARGETS towline-status)
endif()
