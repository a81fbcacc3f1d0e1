"""Checks through a group's store that its ranks are the processes that MPI would reach.

A store, a rank and a size alone say who a group's peers are. Its ranks and the environment do not: a process may make a
group from a second store, with processes of another job.
"""

from __future__ import annotations

import secrets
from dataclasses import replace
from datetime import timedelta

import torch.distributed as dist

from towline import _runtime
from towline._meeting import Meeting, Worker, printable


def prove(store: dist.Store, ranks: list[int], member: int, timeout: timedelta) -> str:
    """Raises OSError on all members unless they are `ranks` of this job. Returns a new name that they share."""
    own = replace(Worker.this_one(secrets.token_hex(12), []), job=_runtime.job(), job_rank=_runtime.running().rank)
    meeting = Meeting(store, member, len(ranks), own, timeout)
    if member != 0:
        return str(meeting.attend()["name"])
    try:
        workers = meeting.gather()
        require_one_job(workers)
        _require_places(workers, ranks)
    except OSError as error:
        meeting.call_off(str(error))
        raise
    for worker in workers[1:]:
        meeting.answer(worker, {"name": own.socket})
    meeting.adjourn(timeout.total_seconds())
    return own.socket


def require_one_job(workers: list[Worker]) -> None:
    """Raises OSError unless all are ranks of one MPI job, or none is a rank yet."""
    first = workers[0]
    for rank, worker in enumerate(workers):
        if worker.job == first.job:
            continue
        if not worker.job:
            relation = "is not in the job of"
        elif not first.job:
            relation = "is in a job already, unlike"
        else:
            relation = "is in another job than"
        raise OSError(
            f"this group's {_named(rank, worker)} {relation} its {_named(0, first)}. "
            'A "towline" group reaches only the ranks of one MPI job, so give this one a backend such as "gloo"'
        )


def _require_places(workers: list[Worker], ranks: list[int]) -> None:
    for member, (worker, rank) in enumerate(zip(workers, ranks, strict=True)):
        if worker.job_rank != rank:
            raise OSError(
                f"this group's {_named(member, worker)} is rank {worker.job_rank} of its job, but torch has it as rank "
                f"{rank}. Give each process its rank in the job, and choose some of them with new_group"
            )


def _named(rank: int, worker: Worker) -> str:
    return printable(f"rank {rank} (process {worker.pid} on {worker.host!r})")
