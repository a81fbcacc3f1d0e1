"""Times the pause from a rank's SIGKILL to the survivors' next finished sum: `python python/bench/recovery.py`.

The ranks are forked, and sum in a loop until this process kills one. It hosts the store, and writes the victim's rank
there beforehand, for the ways that have to be told. The ways take turns, with a new victim in each round. A round
counts as its slowest survivor, and the table has the median and the range.
"""

import argparse
import multiprocessing
import os
import socket
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

import towline

FORK = multiprocessing.get_context("fork")
STORE_TIMEOUT = timedelta(seconds=60)


class Rank(NamedTuple):
    backend: str
    store: dist.Store
    number: int
    size: int
    timeout: timedelta

    def victim(self) -> int:
        return int(self.store.get("victim"))

    def survivors(self) -> list[int]:
        victim = self.victim()
        return [each for each in range(self.size) if each != victim]

    def init(self, name: str, members: list[int], **options: Any) -> None:
        store = dist.PrefixStore(name, self.store)
        place = members.index(self.number)
        dist.init_process_group(self.backend, None, self.timeout, len(members), place, store, **options)

    def reconfigure(self, uuid: int, members: list[int]) -> None:
        self.store.set(f"handle {uuid} {self.number}", dist._get_reconfigure_handle())
        handles = self.store.multi_get([f"handle {uuid} {each}" for each in members])
        dist._reconfigure(uuid, [each.decode() for each in handles]).wait()


def by_survivors(_rank: Rank) -> dist.ProcessGroup | None:
    return towline.survivors()


def by_shrink_group(rank: Rank) -> dist.ProcessGroup | None:
    return dist.shrink_group([rank.victim()])


def by_reconfigure(rank: Rank) -> dist.ProcessGroup | None:
    rank.reconfigure(2, rank.survivors())
    return None


def by_a_new_init(rank: Rank) -> dist.ProcessGroup | None:
    dist.destroy_process_group()
    rank.init("second", rank.survivors())
    return None


class Way(NamedTuple):
    backend: str
    title: str
    recover: Callable[[Rank], dist.ProcessGroup | None]


WAYS = [
    Way("towline", "towline.survivors", by_survivors),
    Way("towline", "shrink_group", by_shrink_group),
    Way("towline", "reconfigure", by_reconfigure),
    Way("gloo", "reconfigure", by_reconfigure),
    Way("towline", "destroy, and init again", by_a_new_init),
    Way("gloo", "destroy, and init again", by_a_new_init),
]


def work(way: Way, number: int, address: tuple[str, int], options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    store = dist.TCPStore(*address, timeout=STORE_TIMEOUT)
    rank = Rank(way.backend, store, number, options.ranks, timedelta(seconds=options.timeout))
    everyone = list(range(rank.size))
    if way.recover is by_reconfigure:
        rank.init("first", everyone, enable_reconfigure=True)
        rank.reconfigure(1, everyone)
    else:
        rank.init("first", everyone)
    data = torch.zeros(options.bytes // 4)
    dist.all_reduce(data)
    store.set(f"summing {number}", "")
    with suppress(RuntimeError):
        while True:
            dist.all_reduce(data)

    group = way.recover(rank)
    data = torch.ones_like(data)
    dist.all_reduce(data, group=group)
    finished = time.monotonic()
    if not data.eq(rank.size - 1).all():
        raise RuntimeError(f"{way.backend} gave a wrong sum")
    store.set(f"finished {number}", repr(finished))
    # An exit would take a core from the others.
    store.wait([f"finished {each}" for each in rank.survivors()])


def pause_seconds(way: Way, victim: int, options: argparse.Namespace) -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        ranks = [FORK.Process(target=work, args=(way, each, address, options)) for each in range(options.ranks)]
        for each in ranks:
            each.start()
        # After the forks, since it starts a thread.
        host, port = address
        store = dist.TCPStore(host, port, is_master=True, timeout=STORE_TIMEOUT, master_listen_fd=listener.detach())
    try:
        store.set("victim", str(victim))
        store.wait([f"summing {each}" for each in range(options.ranks)])
        time.sleep(0.05)
        killed = time.monotonic()
        ranks[victim].kill()
        finished = store.multi_get([f"finished {each}" for each in range(options.ranks) if each != victim])
        return max(map(float, finished)) - killed
    finally:
        for each in ranks:
            each.kill()
            each.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--bytes", type=int, default=1 << 20, help="of each sum")
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--timeout", type=float, default=2, help="the groups', in seconds")
    options = parser.parse_args()
    if options.ranks < 2 or options.bytes < 4 or options.rounds < 1 or not 0 < options.timeout <= 20:
        parser.error("it takes at least 2 ranks, 4 bytes and a round, and a timeout of up to 20 s")
    os.environ.setdefault("TOWLINE_LOG_LEVEL", "off")

    ways = [each for each in WAYS if each.recover is not by_reconfigure or hasattr(dist, "_reconfigure")]
    rounds = [[pause_seconds(way, turn % options.ranks, options) for way in ways] for turn in range(options.rounds)]
    print(f"torch {torch.__version__}, {options.ranks} ranks, sums of {options.bytes} B, timeout {options.timeout:g} s")
    print(f"{'':<36}pause, ms")
    for way, seconds in zip(ways, zip(*rounds, strict=True), strict=True):
        spread = f"{min(seconds) * 1e3:.0f} to {max(seconds) * 1e3:.0f}"
        print(f"{way.backend:<10}{way.title:<26}{statistics.median(seconds) * 1e3:.0f} ({spread})")


if __name__ == "__main__":
    main()
