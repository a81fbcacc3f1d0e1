#!/bin/bash
#SBATCH --job-name=towline-overlap
#SBATCH --nodes=1-2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=1
#SBATCH --time=10
#SBATCH --output=towline-overlap-%j.out
#
# Runs the overlap benchmark, on two nodes if it gets two. On several, it also shows what following the placement gains.
# Submit it from the repository's root, with your MPI loaded:
#   sbatch [--nodes=8 --ntasks-per-node=4 --partition=... --account=...] scripts/overlap.sbatch [the benchmark's flags]
# BENCH names towline-bench, if it is neither in build/bin nor on the PATH.
set -euo pipefail

bench=${BENCH:-$(PATH=${SLURM_SUBMIT_DIR:-.}/build/bin:$PATH command -v towline-bench)} || {
  echo "Cannot find towline-bench. Build it, or name it with BENCH." >&2
  exit 1
}

# The default fence may let a node leave MPI_Init early, which can crash Open MPI: see docs/slurm.md.
export SLURM_PMIX_FENCE=${SLURM_PMIX_FENCE:-ring}

# Some versions of srun do not inherit --cpus-per-task from sbatch.
bench() {
  srun --mpi="${SLURM_MPI_TYPE:-pmix}" --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" --kill-on-bad-exit "$bench" "$@"
}

bench overlap "$@"
[ "${SLURM_JOB_NUM_NODES:-1}" -gt 1 ] || exit 0
for aware in true false; do
  printf '\n== TOWLINE_NODE_AWARE=%s, with the ranks dealt to the nodes in turn\n' $aware
  SLURM_DISTRIBUTION=cyclic TOWLINE_NODE_AWARE=$aware bench all_reduce --size 16MiB --rounds 3
done
printf '\n== How soon the first gradient is ready\n'
bench buckets
