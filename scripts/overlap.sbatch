#!/bin/bash
#SBATCH --job-name=towline-overlap
#SBATCH --nodes=1-2
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=1
#SBATCH --time=10
#SBATCH --output=towline-overlap-%j.out
#
# Runs the overlap benchmark, on two nodes if it gets two. Submit it from the repository's root, with your MPI loaded:
#   sbatch [--nodes=2 --partition=... --account=...] scripts/overlap.sbatch [the benchmark's flags]
# BENCH names towline-bench, if it is neither in build/bin nor on the PATH.
set -euo pipefail

bench=${BENCH:-$(PATH=${SLURM_SUBMIT_DIR:-.}/build/bin:$PATH command -v towline-bench)} || {
  echo "Cannot find towline-bench. Build it, or name it with BENCH." >&2
  exit 1
}

# Some versions of srun do not inherit --cpus-per-task from sbatch.
srun --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit "$bench" overlap "$@"
