"""DDP on Fashion-MNIST, in which one rank is killed midway and the others finish.

torchrun would end them all, so a loop starts the ranks:

export MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=4 OMP_NUM_THREADS=1
for rank in 0 1 2 3; do RANK=$rank python outlive_a_rank.py & done; wait

The victim is rank 0, which also hosts the store. The survivors need neither.
"""

import argparse
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from fashion_mnist import read_idx
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import towline

BATCH = 192  # of all the ranks together


def load(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    """All the images and their labels, since a rank's share grows when another dies."""
    return read_idx(folder, f"{part}-images-idx3-ubyte").flatten(1), read_idx(folder, f"{part}-labels-idx1-ubyte")


def share_of_batch(step: int, samples: int, team: dist.ProcessGroup) -> Tensor:
    """A step's batch does not depend on who is left, so a death skips no sample."""
    batch = torch.randint(samples, (BATCH,), generator=torch.Generator().manual_seed(step))
    return batch[team.rank() :: team.size()]


def say(text: str) -> None:
    print(f"rank {dist.get_rank()} {text}\n", end="", flush=True)


def train(network: nn.Module, images: Tensor, labels: Tensor, options: argparse.Namespace) -> None:
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    team = dist.new_group()
    assert isinstance(team, dist.ProcessGroup)
    model = None
    team_size = team.size()
    last_step_at = time.perf_counter()
    step = 0
    while step < options.steps:
        if step == options.steps // 2 and dist.get_rank() in options.kill:
            signal.raise_signal(signal.SIGKILL)
        try:
            if model is None:
                model = DistributedDataParallel(network, process_group=team)
            share = share_of_batch(step, len(images), team)
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[share] / 255), labels[share].long(), reduction="sum")
            (loss * team.size() / BATCH).backward()
            dist.barrier(team)  # It ends alike on all survivors, so all apply the step or none does.
        except RuntimeError as error:
            if "towline peer_lost" not in str(error):
                raise
            model = None
            team = towline.survivors(team)
            continue
        optimizer.step()
        step += 1
        if team.size() < team_size:
            pause = time.perf_counter() - last_step_at
            say(f"paused for {pause * 1e3:.0f} ms at step {step}, with ranks {dist.get_process_group_ranks(team)} left")
        team_size = team.size()
        last_step_at = time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--kill", type=int, nargs="*", default=[0], help="the ranks that kill themselves, or none")
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder. On Debian, install dataset-fashion-mnist")

    dist.init_process_group("towline")
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    train(network, *load(options.data, "train"), options)

    images, labels = load(options.data, "t10k")
    with torch.no_grad():
        accuracy = network(images / 255).argmax(1).eq(labels).float().mean()
        checksum = nn.utils.parameters_to_vector(network.parameters()).double().sum()
    say(f"has test accuracy {accuracy:.1%}, and weights that sum to {checksum.item()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
