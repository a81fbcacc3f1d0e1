"""Times Towline beside Gloo, in one job: `mpirun -n 2 python python/bench/against_gloo.py`.

The backends take turns, round after round. A round counts as its slowest rank, and the table has the median round.
The last rows run two products of square matrices, beside an all_reduce of as many bytes as DDP's and beside a thread
that is blocked in a receive. Gloo's CPU time includes that of Towline's idle runtime.
"""

import argparse
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

Step = Callable[[], object]


def worst_rank(seconds: float) -> float:
    worst = torch.tensor(seconds, dtype=torch.float64)
    dist.all_reduce(worst, dist.ReduceOp.MAX)
    return float(worst)


def seconds_per_step(step: Step, count: int) -> float:
    dist.barrier()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return worst_rank((time.perf_counter() - start) / count)


def compare(title: str, steps: list[Step], rounds: int, seconds: float) -> None:
    """`steps` are Gloo's and Towline's."""
    counts = []
    for step in steps:
        seconds_per_step(step, 2)  # Connections, first touches of memory and DDP's rebuilt buckets.
        counts.append(max(1, round(seconds / seconds_per_step(step, 2))))
    report(title, [[seconds_per_step(*each) for each in zip(steps, counts, strict=True)] for _ in range(rounds)])


def report(title: str, samples: list[list[float]]) -> None:
    """`samples` has Gloo's and Towline's seconds in each round."""
    gloo, ours = (statistics.median(column) for column in zip(*samples, strict=True))
    ratios = [first / second for first, second in samples]
    if dist.get_rank() == 0:
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"{title:<28}{gloo * 1e3:11.4f}{ours * 1e3:12.4f}{gloo / ours:9.2f}x   {spread}", flush=True)


def all_reduce_step(size_bytes: int, group: Any) -> Step:
    data = torch.ones(size_bytes // 4)
    dist.all_reduce(data, group=group)
    if not data.eq(dist.get_world_size()).all():
        raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
    data.zero_()  # So that repeated sums stay finite.
    return lambda: dist.all_reduce(data, group=group)


def ddp_step(width: int, batch: int, group: Any) -> Step:
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(width, width), nn.ReLU()) for _ in range(4)]
    model = DistributedDataParallel(nn.Sequential(*layers), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(2, batch, width, generator=torch.Generator().manual_seed(dist.get_rank()))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return step


def compute_step(width: int) -> Step:
    matrix = torch.ones(width, width)
    return lambda: matrix @ matrix @ matrix


def overlapped_step(compute: Step, size_bytes: int, group: Any) -> Step:
    data = torch.zeros(size_bytes // 4)

    def step() -> None:
        work = dist.all_reduce(data, group=group, async_op=True)
        compute()
        work.wait()

    return step


@contextmanager
def listening(group: Any) -> Iterator[None]:
    """Keeps a thread blocked in a receive."""
    rank, size = dist.get_rank(), dist.get_world_size()
    listener = threading.Thread(target=dist.recv, args=(torch.zeros(1), (rank - 1) % size, group), daemon=True)
    listener.start()
    yield
    dist.send(torch.zeros(1), (rank + 1) % size, group)
    listener.join()


def beside_listener(measure: Callable[[], float], groups: list[Any], rounds: int) -> list[list[float]]:
    def once(group: Any) -> float:
        with listening(group):
            return measure()

    return [[once(group) for group in groups] for _ in range(rounds)]


def cpu_per_second_asleep(seconds: float) -> float:
    time.sleep(seconds)  # Both backends poll for a while after traffic.
    before = time.process_time()
    time.sleep(seconds)
    return worst_rank((time.process_time() - before) / seconds)


def size_text(size_bytes: int) -> str:
    unit, name = next(each for each in ((1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")) if size_bytes % each[0] == 0)
    return f"{size_bytes // unit} {name}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    sizes = [4, 64 << 10, 1 << 20, 16 << 20, 64 << 20]
    parser.add_argument("--bytes", type=int, nargs="*", default=sizes, help="all_reduce sizes, in multiples of 4")
    parser.add_argument("--width", type=int, default=1024, help="of the DDP model's four layers, and of the matrices")
    parser.add_argument("--batch", type=int, default=64, help="samples per rank in a DDP step")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=0.25, help="about how long one backend runs in a round")
    options = parser.parse_args()
    if any(each <= 0 or each % 4 for each in options.bytes):
        parser.error("--bytes takes positive multiples of 4")
    if min(options.width, options.batch, options.rounds) < 1 or not 0 < options.seconds < float("inf"):
        parser.error("--width, --batch, --rounds and --seconds must be positive")

    dist.init_process_group("towline")
    if dist.get_world_size() < 2:
        parser.error("it takes at least 2 ranks")
    torch.set_num_threads(1)
    groups = [dist.new_group(backend="gloo"), dist.group.WORLD]
    if dist.get_rank() == 0:
        print(f"torch {torch.__version__}, {dist.get_world_size()} ranks, {len(os.sched_getaffinity(0))} CPU(s) a rank")
        print(f"{'':<28}{'Gloo, ms':>11}{'Towline, ms':>12}{'speed-up':>10}   by round")
    for size_bytes in options.bytes:
        steps = [all_reduce_step(size_bytes, group) for group in groups]
        compare(f"all_reduce {size_text(size_bytes)}", steps, options.rounds, options.seconds)
    steps = [ddp_step(options.width, options.batch, group) for group in groups]
    gradient_mib = 4 * options.width * (options.width + 1) * 4 / 2**20
    compare(f"DDP step, {gradient_mib:.0f} MiB gradient", steps, options.rounds, options.seconds)

    compute = compute_step(options.width)
    steps = [overlapped_step(compute, 16 * options.width**2, group) for group in groups]
    compare("all_reduce beside compute", steps, options.rounds, options.seconds)
    compare("compute alone", [compute, compute], options.rounds, options.seconds)
    report("compute beside a listener", beside_listener(lambda: seconds_per_step(compute, 4), groups, options.rounds))
    asleep = beside_listener(lambda: cpu_per_second_asleep(options.seconds), groups, options.rounds)
    report("CPU to wait for 1 s", asleep)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
