"""Two jobs of two ranks, and a process of no job. Stores of their own join processes that no job has in common."""

import os
import tempfile
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

# The processes of each group, by rank. 0 and 1 are one job, and 2 and 3 the other.
GROUPS = {"across": [0, 3], "led by a job": [1, 4], "led by a newcomer": [4, 2]}


def say(text: str) -> None:
    os.write(1, f"{text}\n".encode())


def work(process: int, path: str) -> None:
    store = dist.FileStore(path)
    job, rank = divmod(process, 2)
    if job < 2:
        dist.init_process_group("towline", store=dist.PrefixStore(f"job {job}", store), rank=rank, world_size=2)
    for name, members in GROUPS.items():
        if process not in members:
            continue
        try:
            dist.distributed_c10d._new_process_group_helper(
                2, members.index(process), [], "towline", store, name, timeout=timedelta(seconds=40)
            )
        except dist.DistBackendError as error:
            say(f"refused: {error}")
    if job < 2:
        count = torch.ones(1)
        dist.all_reduce(count, group=dist.new_group())
        say(f"process {process} still counts {int(count)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        mp.start_processes(work, (f"{folder}/store",), nprocs=5, start_method="fork")
