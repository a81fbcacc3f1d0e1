"""How a group's processes find each other in torch's store.

torchrun's store lasts through restarts, and its nodes count those differently. So rank 0 opens a round under a random
name, and the others sign in under that, each with a random ticket. They take only an answer that has their ticket. What
an earlier attempt left can therefore not pass for news.
"""

from __future__ import annotations

import json
import logging
import os
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

import torch.distributed as dist

_WARN_SECONDS = 30.0
_PARTING_SECONDS = 2.0


class MeetingError(Exception):
    """The group's processes did not all come, or do not fit together."""


def _agent() -> str:
    """A name for this worker's torchrun. It has a folder with a random name, and in that one for each attempt."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return ""
    folder = os.environ.get("TORCHELASTIC_ERROR_FILE", "").rpartition("attempt_")[0]
    return folder or str(os.getppid())


@dataclass(frozen=True)
class Member:
    """A process at a meeting. The defaults describe this one."""

    size: int
    """Of the group, as it has been told."""
    offer: dict[str, Any] = field(repr=False)
    """What it has to tell the others. That may hold a secret."""
    ticket: str = field(default_factory=lambda: secrets.token_hex(12))
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    agent: str = field(default_factory=_agent)
    node: str = field(default_factory=lambda: os.environ.get("GROUP_RANK", ""))
    """torchrun's number for its agent, or empty."""
    attempt: int = field(default_factory=lambda: int(os.environ.get("TORCHELASTIC_RESTART_COUNT") or 0))
    """How often its agent has restarted the workers."""


def meet(store: dist.Store, rank: int, own: Member, timeout: timedelta) -> list[Member]:
    """Returns all the members by rank. Each gets the same list."""
    meeting = _Meeting(store, rank, own, timeout)
    return meeting.lead() if rank == 0 else meeting.attend()


class _Meeting:
    def __init__(self, store: dist.Store, rank: int, own: Member, timeout: timedelta) -> None:
        self._store = dist.PrefixStore("towline", store)
        self._rank, self._own, self._seconds = rank, own, timeout.total_seconds()
        self._round = ""
        self._present: dict[int, Member] = {}

    def lead(self) -> list[Member]:
        self._sign_in(self._own.ticket)
        self._store.set("round", self._round)
        try:
            members = self._gather()
            _require_one_size(members)
        except MeetingError as error:
            self._answer({"refusal": str(error)}, _PARTING_SECONDS)
            raise
        self._answer({"members": [asdict(each) for each in members]}, self._seconds)
        return members

    def attend(self) -> list[Member]:
        for _ in self._polls():
            if answer := self._own_answer():
                self._store.add(self._key("read"), 1)
                if "refusal" in answer:
                    raise MeetingError(printable(answer["refusal"]))
                return [_member(each) for each in answer["members"]]
            if (latest := self._read("round")) and latest != self._round:
                self._sign_in(latest)
        error = self._timed_out()
        # Rank 0 may still be waiting, and must not count on a rank that has gone.
        self._store.set(self._key(self._rank), "")
        raise error

    def _gather(self) -> list[Member]:
        for _ in self._polls():
            if self._absent():
                continue
            # An agent may have replaced its workers while another node was awaited.
            self._present.clear()
            if not self._absent():
                return [self._present[rank] for rank in range(self._own.size)]
        raise self._timed_out()

    def _answer(self, answer: dict[str, Any], seconds: float) -> None:
        """Waits that long at most for the others to read it, as the store may end with this process."""
        tickets = [each.ticket for each in self._present.values()]
        self._store.set(self._key("answer"), json.dumps(answer | {"tickets": tickets}))
        with suppress(dist.DistError):  # It has ended with one of theirs.
            for _ in _pauses(seconds):
                if self._store.add(self._key("read"), 0) >= len(tickets) - 1:
                    return

    def _own_answer(self) -> dict[str, Any]:
        answer: dict[str, Any] = json.loads(self._read(self._key("answer")) or "{}")
        return answer if self._own.ticket in answer.get("tickets", ()) else {}

    def _key(self, subject: object) -> str:
        return f"{self._round} {subject}"

    def _read(self, key: str) -> str:
        return self._store.get(key).decode(errors="replace") if self._store.check([key]) else ""

    def _sign_in(self, name: str) -> None:
        self._round, self._present = name, {}
        self._store.set(self._key(self._rank), json.dumps(asdict(self._own)))

    def _absent(self) -> list[int]:
        ranks = range(self._own.size)
        for rank in ranks:
            if rank not in self._present and (entry := self._read(self._key(rank))):
                self._present[rank] = _member(json.loads(entry))
        by_attempt = sorted(self._present.values(), key=lambda each: each.attempt)
        latest = {(each.host, each.agent): each.attempt for each in by_attempt}
        self._present = {
            rank: each for rank, each in self._present.items() if each.attempt == latest[each.host, each.agent]
        }
        return [rank for rank in ranks if rank not in self._present]

    def _polls(self) -> Iterator[None]:
        warned = False
        for waited in _pauses(self._seconds):
            yield
            # One voice is enough: rank 0's, or that of rank 1 while there is no rank 0.
            if waited > _WARN_SECONDS and not warned and self._rank == (0 if self._round else 1):
                warned = True
                logging.getLogger("towline").warning("towline: after %.0f s, %s", waited, self._who_is_missing())

    def _timed_out(self) -> MeetingError:
        return MeetingError(f"after {self._seconds:g} s, {self._who_is_missing()}")

    def _who_is_missing(self) -> str:
        if not self._round:
            return "rank 0 has not come to the group's store"
        if self._read(self._key("answer")):
            return (
                "rank 0 has not come to the group's store, or has gone on without this process, "
                f"which is rank {self._rank} of {self._own.size}"
            )
        absent = self._absent() or [0]
        text = f"{ranks_in_words(absent)} {'has' if len(absent) == 1 else 'have'} not come to the group's store"
        if nodes := self._absent_nodes():
            text += f", and no worker has come from torchrun's node {', '.join(nodes)}"
        hosts = sorted({each.host for each in self._present.values()})
        return f"{text}. The others are on {', '.join(map(repr, hosts))}"

    def _absent_nodes(self) -> list[str]:
        # torchrun's nodes say nothing about a group that is not its whole job.
        if os.environ.get("WORLD_SIZE") != str(self._own.size):
            return []
        came = {each.node for each in self._present.values()}
        return [str(node) for node in range(int(os.environ.get("GROUP_WORLD_SIZE") or 0)) if str(node) not in came]


def _pauses(seconds: float) -> Iterator[float]:
    """Yields the time so far, ever less often, until it is more than `seconds`."""
    start = time.monotonic()
    while True:
        waited = time.monotonic() - start
        yield waited
        if waited > seconds:
            return
        time.sleep(min(0.001 + waited / 20, 0.5))


def _member(entry: dict[str, Any]) -> Member:
    try:
        return Member(**entry)
    except TypeError:
        raise MeetingError("a rank of the group runs another release of Towline") from None


def _require_one_size(members: list[Member]) -> None:
    for rank, member in enumerate(members):
        if member.size != len(members):
            raise MeetingError(
                f"the group's size is {member.size} for {named(rank, member)}, "
                f"but {len(members)} for {named(0, members[0])}"
            )


def named(rank: int, member: Member) -> str:
    return printable(f"rank {rank} (process {member.pid} on {member.host!r})")


def ranks_in_words(ranks: list[int]) -> str:
    """Such as "rank 3", or "ranks 2-5, 9"."""
    members = set(ranks)
    runs = zip((r for r in ranks if r - 1 not in members), (r for r in ranks if r + 1 not in members), strict=True)
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"rank {listed}" if len(ranks) == 1 else f"ranks {listed}"


def printable(text: str) -> str:
    """Text from the store, fit for a terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in text)
