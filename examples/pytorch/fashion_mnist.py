"""DDP on Fashion-MNIST, while a thread on rank 0 listens for progress reports from the others.

mpirun -n 2 python fashion_mnist.py
torchrun --standalone --nproc-per-node 2 fashion_mnist.py
"""

import argparse
import gzip
import os
import struct
import threading
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import towline

BATCH = 64
REPORT_EVERY = 100
FINISHED = -1


def read_idx(folder: Path, name: str) -> Tensor:
    packed = folder / f"{name}.gz"
    content = gzip.decompress(packed.read_bytes()) if packed.exists() else (folder / name).read_bytes()
    if content[:3] != b"\0\0\x08":
        raise ValueError(f"{folder / name} is not an IDX file of bytes")
    shape = struct.unpack_from(f">{content[3]}I", content, 4)
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, offset=4 + 4 * len(shape)).view(shape)


def load(folder: Path, part: str, device: torch.device) -> tuple[Tensor, Tensor]:
    """This rank's share of the images, and their labels."""
    mine = slice(dist.get_rank(), None, dist.get_world_size())
    images = read_idx(folder, f"{part}-images-idx3-ubyte")[mine].flatten(1)
    return images.to(device) / 255, read_idx(folder, f"{part}-labels-idx1-ubyte")[mine].long().to(device)


def listen() -> None:
    """Blocks in a receive while the main thread trains, until every other rank has finished."""
    report = torch.zeros(2, dtype=torch.float64)
    training = dist.get_world_size() - 1
    while training:
        source = dist.recv(report, group=towline.channel("reports"))
        step, loss = report.tolist()
        if step == FINISHED:
            training -= 1
        else:
            print(f"from rank {source}: step {step:.0f}, loss {loss:.3f}", flush=True)


def tell(step: int, loss: float) -> None:
    """Reports to rank 0. Nobody waits for the send: Towline holds the tensor until it has gone."""
    if dist.get_rank() != 0:
        dist.isend(torch.tensor([step, loss], dtype=torch.float64), 0, towline.channel("reports"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--steps", type=int, default=1000)
    options = parser.parse_args()
    if not options.data.is_dir():
        parser.error(f"{options.data} is not a folder. On Debian, install dataset-fashion-mnist")

    dist.init_process_group("towline")
    rank = dist.get_rank()
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    listener = threading.Thread(target=listen, daemon=True)
    if rank == 0:
        listener.start()

    images, labels = load(options.data, "train", device)
    torch.manual_seed(rank)
    network = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10)).to(device)
    model = DistributedDataParallel(network)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for step in range(1, options.steps + 1):
        batch = torch.randint(len(images), (BATCH,))
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % REPORT_EVERY == 0:
            tell(step, loss.item())
    tell(FINISHED, 0)

    images, labels = load(options.data, "t10k", device)
    with torch.no_grad():
        score = torch.tensor([int(network(images).argmax(1).eq(labels).sum()), len(labels)])
    dist.all_reduce(score)
    if rank == 0:
        listener.join()
        print(f"test accuracy {score[0] / score[1]:.1%}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
