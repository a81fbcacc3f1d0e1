"""A training job sends its weights to a second job, which serves the model. Start the two in either order.

torchrun --standalone --nproc-per-node 2 send_weights.py train --servers 2
torchrun --standalone --nproc-per-node 2 send_weights.py serve

Each job has a default group of its own. A third group, from a store that the trainer's rank 0 hosts, has that rank and
all the servers.
"""

import argparse
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import towline

FEATURES = 8
VERSIONS = 3
STEPS_PER_VERSION = 40
TIMEOUT = timedelta(minutes=5)


def connect(options: argparse.Namespace, rank: int, servers: int) -> towline.ProcessGroupTowline:
    store = dist.TCPStore(options.host, options.port, is_master=rank == 0, timeout=TIMEOUT)
    return towline.ProcessGroupTowline(store, rank, 1 + servers, TIMEOUT)


def train(network: nn.Module, options: argparse.Namespace) -> None:
    servers = connect(options, 0, options.servers) if dist.get_rank() == 0 else None
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for version in range(1, VERSIONS + 1):
        for _ in range(STEPS_PER_VERSION):
            inputs = torch.randn(32, FEATURES)
            optimizer.zero_grad()
            (model(inputs) - inputs.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
        if servers is not None:
            weights = parameters_to_vector(network.parameters()).detach()
            servers.broadcast([weights]).wait()
            print(f"the trainer sent version {version}, with sum {weights.sum():.6f}\n", end="", flush=True)


def serve(network: nn.Module, options: argparse.Namespace) -> None:
    trainer = connect(options, 1 + dist.get_rank(), dist.get_world_size())
    for version in range(1, VERSIONS + 1):
        weights = torch.empty_like(parameters_to_vector(network.parameters()))
        trainer.broadcast([weights]).wait()
        vector_to_parameters(weights, network.parameters())
        with torch.no_grad():
            inputs = torch.randn(256, FEATURES)
            error = (network(inputs) - inputs.sum(1, keepdim=True)).abs().mean()
        dist.all_reduce(error, dist.ReduceOp.AVG)  # among the servers alone
        news = f"server {dist.get_rank()} has version {version}, with sum {weights.sum():.6f}"
        print(f"{news}: off by {error:.3f}\n", end="", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("role", choices=["train", "serve"])
    parser.add_argument("--servers", type=int, default=1, help="for the trainer: how many ranks the serving job has")
    parser.add_argument("--host", default="127.0.0.1", help="of the trainer's rank 0")
    parser.add_argument("--port", type=int, default=29600, help="of the store on that host")
    options = parser.parse_args()
    if options.servers < 1:
        parser.error("--servers must be positive")

    dist.init_process_group("towline")
    torch.manual_seed(dist.get_rank())
    role = train if options.role == "train" else serve
    role(nn.Linear(FEATURES, 1), options)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
