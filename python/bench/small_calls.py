"""Times small all_reduce calls on one node: `mpirun -n 2 python python/bench/small_calls.py`.

Towline takes turns with torch's `fake` backend, which does nothing and so shows what c10d itself costs, and with
DeepSpeed's shared-memory operator if that is installed, which spins and bypasses c10d. Each tensor is written anew
before its call, outside the timing. A figure is the median call of the slowest rank, in the median round.
"""

import argparse
import importlib
import importlib.util
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

Reduce = Callable[[torch.Tensor], object]


def contenders() -> dict[str, Reduce]:
    importlib.import_module("torch.testing._internal.distributed.fake_pg")
    functional = importlib.import_module("torch.distributed._functional_collectives")
    fake = dist.new_group(backend="fake")
    assert isinstance(fake, dist.ProcessGroup)
    found: dict[str, Reduce] = {
        "Towline": dist.all_reduce,
        "fake": lambda data: dist.all_reduce(data, group=fake),
        "functional": lambda data: functional.wait_tensor(functional.all_reduce(data, "sum", dist.group.WORLD)),
        "its fake": lambda data: functional.wait_tensor(functional.all_reduce(data, "sum", fake)),
    }
    if importlib.util.find_spec("deepspeed") is not None:
        os.environ["LOCAL_SIZE"] = str(dist.get_world_size())
        operator = importlib.import_module("deepspeed.ops.op_builder.cpu").ShareMemCommBuilder().load()
        operator.initialize(dist.get_world_size(), dist.get_rank())
        found["DeepSpeed"] = torch.ops.deepspeed.inference_all_reduce_
    return found


def compute_until(moment: float) -> None:
    """All ranks stop at the same moment, so that none waits for another's compute."""
    matrix = torch.ones(64, 64)
    while time.perf_counter() < moment - 50e-6:
        matrix @ matrix
    while time.perf_counter() < moment:
        pass


def microseconds_per_call(reduce: Reduce, size_bytes: int, compute_seconds: float, calls: int) -> float:
    data = torch.empty(size_bytes // 4)
    start = torch.tensor(time.perf_counter(), dtype=torch.float64)
    dist.all_reduce(start, dist.ReduceOp.MAX)
    times = []
    for call in range(calls):
        if compute_seconds > 0:
            compute_until(float(start) + (call + 1) * compute_seconds)
        data.fill_(1)
        before = time.perf_counter()
        reduce(data)
        times.append(time.perf_counter() - before)
    slowest = torch.tensor(statistics.median(times) * 1e6)
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return float(slowest)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be positive")

    dist.init_process_group("towline")
    torch.set_num_threads(1)
    reductions = contenders()
    if dist.get_rank() == 0:
        print(f"{'microseconds':<32}" + "".join(f"{name:>12}" for name in reductions))
    cases = [
        ("64 B in a loop", 64, 0, 2000),
        ("64 KiB in a loop", 64 << 10, 0, 2000),
        ("1 MiB in a loop", 1 << 20, 0, 300),
        ("1 KiB after 4 ms of compute", 1 << 10, 4e-3, 60),
    ]
    for title, size_bytes, compute_seconds, calls in cases:
        case = (size_bytes, compute_seconds, calls)
        rounds = [[microseconds_per_call(each, *case) for each in reductions.values()] for _ in range(options.rounds)]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        if dist.get_rank() == 0:
            print(f"{title:<32}" + "".join(f"{median:12.1f}" for median in medians), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
