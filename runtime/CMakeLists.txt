towline_add_sources(runtime
  futures/pool.cpp futures/state.cpp futures/unread_errors.cpp futures/when.cpp
  startup/bootstrap.cpp startup/core.cpp startup/launch.cpp startup/mpi_bootstrap.cpp startup/neighbour_socket.cpp
  startup/neighbours.cpp startup/process.cpp startup/settings.cpp startup/status_server.cpp startup/tcp_bootstrap.cpp
  api/arguments.cpp api/comm.cpp api/error.cpp api/follows.cpp api/join.cpp api/runtime.cpp api/split.cpp
  api/submit.cpp api/survivors.cpp)

# For the error after a launch by another MPI. FindMPI's own launcher may be that very one, if it comes first in PATH.
# A parent project whose MPI will lie elsewhere sets towline_mpirun itself.
get_filename_component(mpi_programs "${MPI_CXX_COMPILER}" DIRECTORY)
find_program(towline_mpirun mpirun${MPI_EXECUTABLE_SUFFIX} PATHS ${mpi_programs} NO_DEFAULT_PATH NO_CACHE)
if(NOT towline_mpirun)
  set(towline_mpirun "the mpirun of that MPI")
endif()
target_compile_definitions(towline_objects PRIVATE "TOWLINE_MPIRUN=\"${towline_mpirun}\"")
