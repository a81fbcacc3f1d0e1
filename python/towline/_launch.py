"""Finds out how the job was started, and brings MPI up to match."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import socket
import sys
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, urlparse

import torch
import torch.distributed as dist

from towline import _adoption, _identity, _mpi, _runtime

if TYPE_CHECKING:
    from towline._backend import Runtime

_inits = itertools.count()
_store: dist.Store | None = None


def rendezvous(
    url: str, timeout: timedelta = dist.default_pg_timeout, **_options: object
) -> Iterator[tuple[dist.Store, int, int]] | None:
    """Stands in for torch's env:// where that would fail for want of variables. Returns None where it would not."""
    _runtime.check_torch_version()
    given = dict(parse_qsl(urlparse(url).query))
    rank = given.get("rank", os.environ.get("RANK"))
    size = given.get("world_size", os.environ.get("WORLD_SIZE"))
    # Once we serve a store, the rank and the size are of our own setting, and the port is taken.
    if _store is None and rank and size and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"):
        return None
    if _is_worker() or not (_under_mpi() or "SLURM_STEP_NUM_TASKS" in os.environ):
        if rank and size:
            return None  # torch names the address variable that is missing.
        raise _launch_error("this process was not started by a launcher that Towline knows", "N")

    runtime = _runtime.start()
    _require_place(runtime, int(rank or runtime.rank), int(size or runtime.size))
    local_rank = os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or "0"
    # Programs written for torchrun read these.
    for name, value in (("RANK", runtime.rank), ("WORLD_SIZE", runtime.size), ("LOCAL_RANK", local_rank)):
        os.environ.setdefault(name, str(value))
    store = dist.PrefixStore(f"init {next(_inits)}", _shared_store(runtime, timeout))
    return iter([(store, runtime.rank, runtime.size)])


def join(store: dist.Store, ranks: list[int], member: int, size: int, timeout: timedelta) -> str:
    """Sees that the store's processes are `ranks` of a runtime of `size`, which it starts if need be.

    All of them call it together, and this one is `ranks[member]`. Returns a name that they share, and no earlier group.
    """
    _runtime.check_torch_version()
    adopted = False
    if not _runtime.started() and (_is_worker() or not _under_mpi()):
        adopted = _start_mpi_job(store, ranks[member], size, timeout)
    runtime = _runtime.start()
    try:
        # A job that was made of the store's processes needs no proof.
        name = _runtime.job() if adopted else _identity.prove(store, ranks, member, timeout)
    except OSError as error:
        raise dist.DistBackendError(f"towline launch: {error}") from None
    _require_place(runtime, ranks[member], size)
    return name


def _start_mpi_job(store: dist.Store, rank: int, size: int, timeout: timedelta) -> bool:
    """Returns False if MPI is running already."""
    mpirun = _mpi.mpirun()
    if _mpi.is_started():
        # The only worker of a torchrun that an MPI launcher has started is a rank in its own right.
        if size == 1 or (_under_mpi() and "TORCHELASTIC_RUN_ID" in os.environ):
            return False
        raise _launch_error(
            "MPI was started in this worker before init_process_group, and so as a world of one. Under torchrun, make "
            "no call of mpi4py until then. Under mp.spawn or Lightning's own launcher, importing it is enough",
            size,
        )
    try:
        link = _adoption.adopt(mpirun, store, rank, size, timeout)
    except OSError as error:
        raise _launch_error(f"MPI could not be started for these workers: {error}", size) from None
    _runtime.start()
    link.confirm()
    return True


def _under_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ or "PMIX_RANK" in os.environ


def _is_worker() -> bool:
    """A worker of torchrun or mp.spawn, or a rank's child, may have inherited the MPI variables of its parent."""
    return (
        "TORCHELASTIC_RUN_ID" in os.environ or multiprocessing.parent_process() is not None or _runtime.place_is_taken()
    )


def _require_place(runtime: Runtime, rank: int, size: int) -> None:
    if (rank, size) != (runtime.rank, runtime.size):
        raise _launch_error(
            f"torch has this process as rank {rank} of {size}, but MPI as rank {runtime.rank} of {runtime.size}", size
        )


def _launch_error(reason: str, size: int | str) -> Exception:
    script = sys.argv[0] if sys.argv and sys.argv[0].endswith(".py") else "train.py"
    error: Exception = dist.DistBackendError(
        f"towline launch: {reason}.\nThese are the ways to start a job:\n"
        f"  mpirun -n {size} python {script}  (Open MPI's)\n"
        f"  srun --mpi=pmix -n {size} python {script}\n"
        f"  torchrun --standalone --nproc-per-node {size} {script}  (or with --nnodes)"
    )
    return error


def _shared_store(runtime: Runtime, timeout: timedelta) -> dist.Store:
    """Towline needs no store, but Gloo and NCCL groups beside it do. Rank 0 serves one and tells the others where."""
    global _store
    if _store is not None:
        return _store
    setup = runtime.group(list(range(runtime.size)), "rendezvous", "", timeout)

    def gather(text: str) -> list[str]:
        own = torch.tensor(list(text.encode().ljust(256)), dtype=torch.uint8, device="cpu")
        rows = own.new_empty(runtime.size, len(own))
        setup._allgather_base(rows, own).wait()  # type: ignore[attr-defined]
        return [bytes(row).decode().rstrip() for row in rows.tolist()]

    hosts = gather(socket.gethostname())
    one_node = len(set(hosts)) == 1
    host = "127.0.0.1" if one_node else os.environ.get("MASTER_ADDR", hosts[0])
    # Accelerate reads these two.
    os.environ.setdefault("MASTER_ADDR", host)
    os.environ.setdefault("LOCAL_WORLD_SIZE", str(hosts.count(hosts[runtime.rank])))
    if runtime.rank == 0:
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
