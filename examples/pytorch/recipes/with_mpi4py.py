"""mpi4py beside Towline, in one MPI job. Start it with mpirun or srun."""

import torch
import torch.distributed as dist
from mpi4py import MPI

world = MPI.COMM_WORLD
dist.init_process_group("towline")

total = torch.tensor(world.bcast(1.5 if world.rank == 0 else None))
dist.all_reduce(total)
print(f"rank {world.rank} of {world.size} on {dist.get_backend()}: total {world.allreduce(total.item())}\n", end="")
dist.destroy_process_group()
