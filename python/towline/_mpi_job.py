"""This process's place in a job of mpirun or srun, and that job's world."""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import secrets
import threading
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple

import torch

from towline import _mpi, _process

if TYPE_CHECKING:
    from towline._backend import World

# Names the seat that a process has taken, for its children to see.
_TAKEN = "_TOWLINE_SEAT_TAKEN"


class Seat(NamedTuple):
    """What the launcher says of this process, before MPI has started."""

    job: str
    """Equal on the ranks of a job. Those of another may have it too, since MPI's names repeat."""
    rank: int
    size: int


class Running(NamedTuple):
    name: str
    """The job's ranks have it in common, and no other process has it."""
    world: World


_lock = threading.Lock()
_running: Running | None = None
_forked = False


def running() -> Running | None:
    return _running


def start() -> Running:
    """Starts MPI and its world if need be, together with every other rank of the job."""
    global _running
    with _lock:
        if _running is None:
            backend = _process.load_backend()
            _mpi.require_one_library()
            world = backend.mpi_world()
            _process.note_world()
            os.environ[_TAKEN] = _seat_name()
            _running = Running(_agree_on_a_name(world), world)
        return _running


def seat() -> Seat | None:
    """None unless mpirun or srun has started this process as a rank."""
    rank = os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("PMIX_RANK") or ""
    size = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ.get("SLURM_STEP_NUM_TASKS") or ""
    if is_worker() or not rank.isdecimal() or not size.isdecimal():
        return None
    # The second is a random key of the job's, which the store must not see.
    names = [os.environ.get(each) for each in ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")]
    return Seat(hashlib.sha256(repr(names).encode()).hexdigest()[:24], int(rank), int(size))


def is_worker() -> bool:
    """A worker of torchrun or mp.spawn, or a rank's child, may have inherited the MPI variables of its parent."""
    if _forked or "TORCHELASTIC_RUN_ID" in os.environ or multiprocessing.parent_process() is not None:
        return True
    return _running is None and os.environ.get(_TAKEN) == _seat_name()


def _seat_name() -> str:
    return f"{os.environ.get('PMIX_NAMESPACE')} {os.environ.get('PMIX_RANK')}"


def _agree_on_a_name(world: World) -> str:
    name = torch.tensor(list(secrets.token_bytes(12)), dtype=torch.uint8, device="cpu")
    ranks = list(range(world.size))
    setup = _process.backend().Backend(world, ranks, "job name", "", timedelta(minutes=10), ranks)
    setup.broadcast(name, 0).wait()
    return bytes(name.tolist()).hex()


def _forget_parent() -> None:
    global _lock, _running, _forked
    _lock, _running, _forked = threading.Lock(), None, True


os.register_at_fork(after_in_child=_forget_parent)
