// Preloaded, it makes MPI deliver one wrong float, which the benchmark must notice.

#include <mpi.h>

int MPI_Allgather(const void* in, int in_count, MPI_Datatype in_type, void* out, int out_count, MPI_Datatype out_type,
                  MPI_Comm comm) {
  const int code = PMPI_Allgather(in, in_count, in_type, out, out_count, out_type, comm);
  if (out_type == MPI_FLOAT && out_count > 0) static_cast<float*>(out)[out_count - 1] += 1;
  return code;
}
