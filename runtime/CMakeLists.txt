towline_add_sources(runtime
  arguments.cpp comm.cpp core.cpp error.cpp handshake.cpp mpi.cpp pool.cpp process.cpp runtime.cpp settings.cpp
  state.cpp when.cpp)
