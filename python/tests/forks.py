"""Runs a test's ranks as forks of this process, which saves each the seconds of `import torch`."""

import multiprocessing
import os
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

import towline

FORK = multiprocessing.get_context("fork")
TIMEOUT = timedelta(seconds=30)


def fork(count: int, work: Callable[[int], object]) -> list[int | None]:
    """Returns the exit status of each process, or None for one that hung."""
    processes = [FORK.Process(target=work, args=(number,)) for number in range(count)]
    for each in processes:
        each.start()
    deadline = time.monotonic() + 60
    for each in processes:
        each.join(max(0, deadline - time.monotonic()))
    statuses = [each.exitcode for each in processes]
    for each in processes:
        each.kill()
        each.join()
    return statuses


def succeed(count: int, work: Callable[[int], object]) -> None:
    assert fork(count, work) == [0] * count


def store_in(folder: Path, name: str = "store") -> dist.Store:
    store = dist.FileStore(str(folder / name))
    store.set_timeout(TIMEOUT)
    return store


def init(store: dist.Store, rank: int, size: int, backend: str = "towline", timeout: timedelta = TIMEOUT) -> None:
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timeout)


def standalone(store: dist.Store, rank: int, size: int, timeout: timedelta = TIMEOUT) -> Any:
    return towline.ProcessGroupTowline(store, rank, size, timeout)


def total(value: float = 1, group: Any = None) -> float:
    data = torch.tensor([float(value)])
    (dist.group.WORLD if group is None else group).allreduce([data]).wait()
    return data.item()


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def has_ended(process: int) -> bool:
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def threads() -> int:
    """But for those of the library's pool, which come and go."""
    count = 0
    for task in Path("/proc/self/task").iterdir():
        try:
            count += (task / "comm").read_text().strip() not in ("towline-pool", "towline-prompt")
        except (FileNotFoundError, ProcessLookupError):
            continue
    return count


def descriptors() -> int:
    return len(os.listdir("/proc/self/fd"))


def shared_segments() -> int:
    return Path("/proc/self/maps").read_text().count("/memfd:towline")
