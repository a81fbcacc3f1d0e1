"""Gives `init_process_group` a store, a rank and a size under mpirun and srun, which set none of torch's variables."""

from __future__ import annotations

import itertools
import os
import socket
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist

from towline import _mpi_job, _process

if TYPE_CHECKING:
    from towline._backend import World

_LAUNCHERS_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "SLURM_STEP_NUM_TASKS")
_inits = itertools.count()
_store: dist.Store | None = None


def rendezvous(
    url: str, timeout: timedelta = dist.default_pg_timeout, **_options: object
) -> Iterator[tuple[dist.Store, int, int]] | None:
    """Stands in for torch's env:// where that would fail for want of variables. Returns None where it would not."""
    _process.check_torch_version()
    given = dict(parse_qsl(urlparse(url).query))
    rank = given.get("rank", os.environ.get("RANK"))
    size = given.get("world_size", os.environ.get("WORLD_SIZE"))
    # Once we serve a store, the rank and the size are of our own setting, and the port is taken.
    if _store is None and rank and size and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"):
        return None
    seat = _mpi_job.seat()
    # MPI starts on all the ranks of its job or on none. torch names the address variable that is missing, if one is.
    if rank and size and (seat is None or seat.size != int(size)):
        return None
    if _mpi_job.is_worker() or not any(name in os.environ for name in _LAUNCHERS_VARIABLES):
        raise _no_launcher()

    world = _mpi_job.start().world
    if size and int(size) != world.size:
        raise dist.DistBackendError(
            f"towline launch: the world size is given as {size}, with no rank, but MPI's job has {world.size} ranks"
        )
    local_rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or "0"
    # Programs written for torchrun read these.
    for name, value in (("RANK", world.rank), ("WORLD_SIZE", world.size), ("LOCAL_RANK", local_rank)):
        os.environ.setdefault(name, str(value))
    store = dist.PrefixStore(f"init {next(_inits)}", _shared_store(world, timeout))
    return iter([(store, int(rank or world.rank), world.size)])


def _no_launcher() -> Exception:
    script = sys.argv[0] if sys.argv and sys.argv[0].endswith(".py") else "train.py"
    error: Exception = dist.DistBackendError(
        "towline launch: this process was not started by a launcher that Towline knows.\n"
        "Give init_process_group a store, a rank and a world size, or start the job in one of these ways:\n"
        f"  mpirun -n N python {script}  (Open MPI's)\n"
        f"  srun --mpi=pmix -n N python {script}\n"
        f"  torchrun --standalone --nproc-per-node N {script}  (or with --nnodes)"
    )
    return error


def _shared_store(world: World, timeout: timedelta) -> dist.Store:
    """Rank 0 serves the store, and tells the others where."""
    global _store
    if _store is not None:
        return _store
    ranks = list(range(world.size))
    setup = _process.backend().Backend(world, ranks, "rendezvous", "", timeout, ranks)

    def gather(text: str) -> list[str]:
        own = torch.tensor(list(text.encode().ljust(256)), dtype=torch.uint8, device="cpu")
        rows = own.new_empty(world.size, len(own))
        setup._allgather_base(rows, own).wait()
        return [bytes(row).decode().rstrip() for row in rows.tolist()]

    hosts = gather(socket.gethostname())
    one_node = len(set(hosts)) == 1
    host = "127.0.0.1" if one_node else os.environ.get("MASTER_ADDR", hosts[0])
    # Accelerate reads these two.
    os.environ.setdefault("MASTER_ADDR", host)
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(hosts.count(hosts[world.rank])))
    if world.rank == 0:
        _store = server = _serve_store(host, one_node, timeout)
        gather(str(server.port))
    else:
        _store = dist.TCPStore(host, int(gather("")[0]), timeout=timeout)
    # Rank 0 must not exit while another is still connecting.
    gather("")
    return _store


def _serve_store(host: str, host_only: bool, timeout: timedelta) -> dist.TCPStore:
    port = int(os.environ.get("MASTER_PORT") or 0)
    descriptor = None
    # Left to itself, a store listens on every interface, and asks for no password.
    if host_only:
        listener = socket.create_server((host, port))
        port = listener.getsockname()[1]
        descriptor = listener.detach()
    return dist.TCPStore(
        host, port, is_master=True, timeout=timeout, wait_for_workers=False, master_listen_fd=descriptor
    )
