"""How a group's processes find each other in torch's store, to start an MPI job or to show that they share one.

torchrun's store lasts through restarts, and its nodes count those differently. So rank 0 opens a round under a random
name, the others sign in under that, and each gets its answer under a random name of its own. What an earlier attempt
left can therefore not pass for news.
"""

from __future__ import annotations

import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import timedelta
from typing import Any

import torch.distributed as dist

_WARN_SECONDS = 30.0
_PARTING_SECONDS = 2.0


@dataclass(frozen=True)
class Worker:
    socket: str
    """A random name, at which it waits for its answer and its placeholder."""
    host: str
    network: str
    """Equal for the processes that can reach each other's abstract sockets."""
    node: str
    """torchrun's number for its agent, or empty."""
    addresses: list[str]
    attempt: int = 0
    """How often its agent has restarted the workers."""
    pid: int = 0
    job: str = ""
    """The name of the MPI job that it is a rank of, if it is one yet."""
    job_rank: int = 0

    @staticmethod
    def this_one(name: str, addresses: list[str]) -> Worker:
        with open("/proc/sys/kernel/random/boot_id") as boot:
            network = f"{boot.read().strip()} {os.stat('/proc/self/ns/net').st_ino}"
        attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT") or 0)
        node = os.environ.get("GROUP_RANK", "")
        return Worker(name, socket.gethostname(), network, node, addresses, attempt, os.getpid())


class Meeting:
    def __init__(self, store: dist.Store, rank: int, size: int, own: Worker, timeout: timedelta) -> None:
        self._store = dist.PrefixStore("towline", store)
        self._rank, self._size, self._own, self._timeout = rank, size, own, timeout
        self._round = ""
        self._present: dict[int, Worker] = {}

    def gather(self) -> list[Worker]:
        """On rank 0, returns all the workers by rank."""
        self._sign_in(secrets.token_hex(12))
        self._store.set("round", self._round)
        for _ in self._polls():
            if self._absent():
                continue
            # An agent may have replaced its workers while another node was awaited.
            self._present.clear()
            if not self._absent():
                return [self._present[rank] for rank in range(self._size)]
        raise self._give_up()

    def answer(self, worker: Worker, answer: Any) -> None:
        self._store.set(f"answer {worker.socket}", json.dumps(answer))

    def attend(self) -> Any:
        """On the other ranks, returns rank 0's answer."""
        for _ in self._polls():
            if (answer := self._read(f"answer {self._own.socket}")) is not None:
                self.post(f"answered {self._own.socket}", "yes")
                found = json.loads(answer)
                if isinstance(found, str):
                    raise OSError(printable(found))
                return found
            if (latest := self._read("round")) and latest != self._round:
                self._sign_in(latest)
        raise self._give_up()

    def call_off(self, reason: str) -> None:
        """On rank 0, answers those who have come with an error."""
        for worker in self._present.values():
            self.answer(worker, reason)
        self.adjourn(_PARTING_SECONDS)

    def adjourn(self, seconds: float) -> None:
        """On rank 0, waits that long at most for the others to read their answers, as the store may end with it."""
        deadline = time.monotonic() + seconds
        for rank, worker in self._present.items():
            while rank != 0 and self.posted(f"answered {worker.socket}") is None and time.monotonic() < deadline:
                time.sleep(0.002)

    def post(self, subject: str, text: str) -> None:
        """Leaves a note for those who have had their answer."""
        self._store.set(f"{self._round} {subject}", text)

    def posted(self, subject: str) -> str | None:
        return self._read(f"{self._round} {subject}")

    def _read(self, key: str) -> str | None:
        return self._store.get(key).decode(errors="replace") if self._store.check([key]) else None

    def _sign_in(self, name: str) -> None:
        self._round, self._present = name, {}
        self.post(str(self._rank), json.dumps(asdict(self._own)))

    def _absent(self) -> list[int]:
        for rank in range(self._size):
            if rank not in self._present and (entry := self.posted(str(rank))):
                self._present[rank] = Worker(**json.loads(entry))
        by_attempt = sorted(self._present.values(), key=lambda each: each.attempt)
        latest = {(each.job, each.node): each.attempt for each in by_attempt}
        self._present = {
            rank: each for rank, each in self._present.items() if each.attempt == latest[each.job, each.node]
        }
        return [rank for rank in range(self._size) if rank not in self._present]

    def _polls(self) -> Iterator[None]:
        start, warned = time.monotonic(), False
        while True:
            yield
            waited = time.monotonic() - start
            if waited > self._timeout.total_seconds():
                return
            # One voice is enough: rank 0's, or that of rank 1 while there is no rank 0.
            if waited > _WARN_SECONDS and not warned and self._rank == (0 if self._round else 1):
                warned = True
                logging.getLogger("towline").warning("towline: after %.0f s, %s", waited, self._who_is_missing())
            time.sleep(min(0.005 + waited / 20, 0.5))

    def _give_up(self) -> OSError:
        return OSError(f"after {self._timeout.total_seconds():g} s, {self._who_is_missing()}")

    def _who_is_missing(self) -> str:
        absent = self._absent() if self._round else []
        # A round with nobody missing and no answer is that of an earlier attempt.
        if self._own.job:
            return f"{ranks_in_words(absent or [0])} of the group did not come to its store"
        if not absent:
            return "rank 0, on the first node, has not called init_process_group"
        text = f"{ranks_in_words(absent)} {'has' if len(absent) == 1 else 'have'} not called init_process_group"
        came = {worker.node for worker in self._present.values()}
        nodes = [str(node) for node in range(int(os.environ.get("GROUP_WORLD_SIZE") or 0)) if str(node) not in came]
        if nodes:
            text += f", and no worker has come from torchrun's node {', '.join(nodes)}"
        hosts = sorted({worker.host for worker in self._present.values()})
        return f"{text}. The others are on {', '.join(map(repr, hosts))}"


def ranks_in_words(ranks: list[int]) -> str:
    """Such as "rank 3", or "ranks 2-5, 9"."""
    members = set(ranks)
    runs = zip((r for r in ranks if r - 1 not in members), (r for r in ranks if r + 1 not in members), strict=True)
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"


def printable(text: str) -> str:
    """Text from the store, fit for a terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
