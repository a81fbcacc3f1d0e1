"""For `mpirun -n 3`: two ranks make a world while the third only uses mpi4py, and then all three make one."""

import os
import sys

import torch
import torch.distributed as dist
from mpi4py import MPI

rank = MPI.COMM_WORLD.rank
for members in ([0, 1], [2, 0, 1]):
    if rank in members:
        store = dist.FileStore(f"{sys.argv[1]}/store of {len(members)}")
        dist.init_process_group("towline", store=store, rank=members.index(rank), world_size=len(members))
        ranks = [torch.tensor(0) for _ in members]
        dist.all_gather(ranks, torch.tensor(rank))
        first_two = dist.new_group([0, 1])
        if rank in members[:2]:
            first = torch.tensor(rank)
            dist.broadcast(first, 0, first_two)
            assert first == members[0]
        os.write(1, f"MPI's rank {rank} is among {[int(each) for each in ranks]}\n".encode())
        dist.destroy_process_group()
    assert MPI.COMM_WORLD.allreduce(1) == 3
