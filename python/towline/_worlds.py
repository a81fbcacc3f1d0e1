"""Finds the world of a group's processes, through the group's store.

A store, a rank and a size alone say who a group's peers are. Its ranks and the environment do not: a process may make a
group from a second store, with processes of another job. So each member offers the worlds that it is in, and an
endpoint for a new one. All see the same offers, and so make the same choice.
"""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist

from towline import _mpi_job, _process
from towline._meeting import MeetingError, Member, meet, named, printable

if TYPE_CHECKING:
    from towline._backend import Endpoint, World

# A group's timeout may be meant for a quick collective, and be too short to connect in.
_LEAST_JOIN_SECONDS = 5.0


@dataclass(frozen=True)
class Place:
    """Where a group's channel lies."""

    world: World
    members: list[int]
    """The group's ranks in that world."""
    name: str
    """The members have it in common, and no other group has it. A joined world has the name of its first group."""
    reason: str
    """Which kind of world it is and why, for the log."""
    is_new_world: bool = False

    def log(self, title: str) -> None:
        log_choice(self.world.rank, title, len(self.members), self.reason)


def log_choice(rank: int, title: str, size: int, reason: str) -> None:
    text = f'the group "{title}" of {size} ranks {reason}'
    if os.environ.get("TOWLINE_LOG_LEVEL", "").strip().lower() in ("info", "debug"):
        sys.stderr.write(f"[towline rank {rank}] info: {text}\n")
    else:
        logging.getLogger("towline").info("towline: %s", text)


def find(store: dist.Store, rank: int, size: int, timeout: timedelta, joined: Mapping[str, World]) -> Place:
    """All the members call it together. `joined` has, by name, the joined worlds that the group may be a channel of."""
    try:
        return _find(store, rank, size, timeout, joined)
    except MeetingError as error:
        raise dist.DistBackendError(f"towline launch: {error}") from None


def _find(store: dist.Store, rank: int, size: int, timeout: timedelta, joined: Mapping[str, World]) -> Place:
    job = _mpi_job.running()
    candidates = {job.name: job.world, **joined} if job else joined
    worlds = {name: world for name, world in candidates.items() if world.intact()}
    endpoint, contact = _listen()
    offer = {"worlds": {name: world.rank for name, world in worlds.items()}, "seat": _mpi_job.seat(), **contact}
    members = meet(store, rank, Member(size, offer | {"started": job is not None}), timeout)

    for name in members[0].offer["worlds"]:
        ranks = [each.offer["worlds"].get(name) for each in members]
        if None in ranks or len(set(ranks)) < size:
            continue
        if name in joined:
            reason = "is a channel of a joined world, because its ranks are all in that one already"
        else:
            reason = "uses the MPI world, because its ranks have proved to be of this process's MPI job"
        return Place(worlds[name], ranks, members[0].ticket, reason)

    if obstacle := _obstacle_to_mpi(members):
        world = _join(endpoint, members, timeout)
        reason = f"has joined a world of its own, because {obstacle}"
        return Place(world, list(range(size)), members[0].ticket, reason, is_new_world=True)
    # So far there is only the launcher's word that they are one job. Its world's name is the proof.
    _mpi_job.start()
    return _find(store, rank, size, timeout, joined)


def _listen() -> tuple[Endpoint | None, dict[str, str]]:
    """A failure matters only if the group has to join, and then all its members must hear of it."""
    try:
        endpoint: Endpoint = _process.load_backend().Endpoint()
    except dist.DistBackendError as error:
        return None, {"failure": str(error)}
    return endpoint, {"address": endpoint.address()}


def _obstacle_to_mpi(members: list[Member]) -> str:
    """Empty if the members are all the ranks of one job, which has yet to start its world."""
    for rank, member in enumerate(members):
        if member.offer["seat"] is None:
            return f"{named(rank, member)} is no rank of mpirun or srun"
    seats = [_mpi_job.Seat(*each.offer["seat"]) for each in members]
    for rank, seat in enumerate(seats):
        if seat.job != seats[0].job:
            return f"{named(rank, members[rank])} is in another MPI job than rank 0"
    if any(each.offer["started"] for each in members):
        return "its ranks have not proved to be different ranks of one intact MPI world"
    if len(members) == 1:
        return "one rank needs no MPI"
    if sorted(seat.rank for seat in seats) != list(range(seats[0].size)):
        return f"MPI starts on all {seats[0].size} ranks of its job together, and the group's ranks are not those"
    return ""


def _join(endpoint: Endpoint | None, members: list[Member], timeout: timedelta) -> World:
    for rank, member in enumerate(members):
        if "failure" in member.offer:
            raise MeetingError(f"{named(rank, member)} cannot listen: {printable(member.offer['failure'])}")
    addresses = [each.offer["address"] for each in members]
    seconds = max(timeout.total_seconds(), _LEAST_JOIN_SECONDS)
    world: World = _process.load_backend().join(endpoint, addresses, seconds)
    _process.note_world()
    return world
