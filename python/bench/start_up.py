"""Times `init_process_group` and a first sum, for Towline and Gloo: `python python/bench/start_up.py`.

The ranks are forked with torch already imported, and meet in a TCPStore. Each backend gets new ranks in each round,
which make several worlds in turn. A world counts as its slowest rank, and the table has the median and the range.
"""

import argparse
import multiprocessing
import socket
import statistics
import time
from multiprocessing.queues import SimpleQueue
from multiprocessing.synchronize import Barrier

import torch
import torch.distributed as dist

WORLDS = 4
FORK = multiprocessing.get_context("fork")


def work(backend: str, rank: int, listener: socket.socket, ready: Barrier, results: "SimpleQueue[list[float]]") -> None:
    host, port = listener.getsockname()
    descriptor = listener.detach() if rank == 0 else None
    store = dist.TCPStore(host, port, is_master=rank == 0, master_listen_fd=descriptor)
    seconds = []
    for world in range(WORLDS):
        count = torch.ones(1)
        ready.wait(60)
        start = time.perf_counter()
        dist.init_process_group(backend, store=dist.PrefixStore(str(world), store), rank=rank, world_size=ready.parties)
        dist.all_reduce(count)
        seconds.append(time.perf_counter() - start)
        if count != ready.parties:
            raise RuntimeError(f"{backend} gave a wrong sum")
        ready.wait(60)
        dist.destroy_process_group()
    results.put(seconds)


def seconds_per_world(backend: str, size: int) -> list[float]:
    ready = FORK.Barrier(size)
    results: SimpleQueue[list[float]] = FORK.SimpleQueue()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ranks = [FORK.Process(target=work, args=(backend, rank, listener, ready, results)) for rank in range(size)]
        for each in ranks:
            each.start()
    for each in ranks:
        each.join()
    if any(each.exitcode for each in ranks):
        raise SystemExit(f"a rank of {backend} failed")
    return [max(world) for world in zip(*(results.get() for _ in ranks), strict=True)]


def summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds) * 1e3:.0f} ({min(seconds) * 1e3:.0f} to {max(seconds) * 1e3:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    if min(options.ranks, options.rounds) < 1:
        parser.error("--ranks and --rounds must be positive")

    backends = ["towline", "gloo"]
    rounds = [{each: seconds_per_world(each, options.ranks) for each in backends} for _ in range(options.rounds)]
    print(f"torch {torch.__version__}, {options.ranks} ranks")
    print(f"{'':<10}{'first world, ms':<22}later worlds, ms")
    for backend in backends:
        first = [each[backend][0] for each in rounds]
        later = [seconds for each in rounds for seconds in each[backend][1:]]
        print(f"{backend:<10}{summary(first):<22}{summary(later)}")


if __name__ == "__main__":
    main()
