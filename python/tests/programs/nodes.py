"""A worker for torchrun on several nodes: `nodes.py STORY`."""

import copy
import os
import signal
import socket
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

story = sys.argv[1]
on_second_host = socket.gethostname() == "host2"
if story == "absent" and on_second_host:
    sys.exit()

dist.init_process_group("towline", timeout=timedelta(seconds=8 if story == "absent" else 60))
rank, size = dist.get_rank(), dist.get_world_size()
ranks = torch.zeros(size)
ranks[rank] = int(os.environ["RANK"])
dist.all_reduce(ranks)
assert ranks.tolist() == list(range(size))

first_attempt = Path(os.environ["TMPDIR"], "torch-was-killed")
victim = on_second_host and os.environ["LOCAL_RANK"] == "0"
if story == "killed worker" and victim and not first_attempt.exists():
    first_attempt.touch()
    signal.raise_signal(signal.SIGKILL)
dist.barrier()
if story == "sum":
    os.write(1, f"rank {rank} of {size} has summed\n".encode())
    sys.exit()

torch.manual_seed(0)
start = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1))
weights = []
for group in (None, dist.new_group(backend="gloo")):
    model = DistributedDataParallel(copy.deepcopy(start), process_group=group)
    torch.manual_seed(rank)
    for _ in range(10):
        inputs = torch.randn(16, 64)
        model.zero_grad()
        (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
        with torch.no_grad():
            for each in model.parameters():
                each -= 0.01 * each.grad
    weights.append(torch.nn.utils.parameters_to_vector(model.parameters()))
torch.testing.assert_close(*weights)
assert not torch.allclose(weights[0], torch.nn.utils.parameters_to_vector(start.parameters()))
os.write(1, f"rank {rank} of {size} on {socket.gethostname()} matches Gloo\n".encode())
dist.destroy_process_group()
