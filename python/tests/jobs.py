"""Starts a job for a test, and checks how it ended."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from towline import _build, _mpi, _process

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
Command = list[str | Path]
Variables = dict[str, Any]
DATASET = Path(os.environ.get("DATASET_DIR", "/usr/share/datasets/fashion-mnist"))
has_dataset = pytest.mark.skipif(not DATASET.exists(), reason="needs Fashion-MNIST")
has_slurm = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("slurmd", path="/usr/sbin"), reason="needs root and Slurm"
)


def mpi_launcher() -> str:
    """Open MPI 4 and 5 can stand in for each other as libraries, but each needs its own launcher."""
    _process.load_backend()
    library = _mpi.require_one_library()
    if _build.MPIRUN and library == Path(_build.MPI_LIBRARY).resolve():
        return _build.MPIRUN
    # Debian keeps libraries a folder deeper, and its mpirun may be another MPI's.
    beside = [folder / "bin" / name for folder in library.parents[1:3] for name in ("mpirun.openmpi", "mpirun")]
    return next((str(each) for each in beside if each.exists()), _build.MPIRUN or "mpirun")


def torchrun(ranks: int) -> Command:
    return [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", str(ranks)]


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def mpirun(ranks: int) -> Command:
    return [ROOT / "tests" / "support" / "launch", str(ranks), sys.executable]


def processes_with(marker: str) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def run(command: Command, *, succeeds: bool = True, seconds: float = 100, **variables: str) -> str:
    """Returns the job's output, having checked its exit status and that it left no process and none of MPI's files."""
    marker = secrets.token_hex(8)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        # Open MPI 4 and 5 have different names for where shared memory goes.
        folders = ["TMPDIR", "OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"]
        environment = os.environ | {"MPIEXEC": mpi_launcher()} | dict.fromkeys(folders, scratch) | variables
        environment |= {"JOB_MARKER": marker, "OMP_NUM_THREADS": "1"}
        job = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        with suppress(subprocess.TimeoutExpired):
            job.wait(seconds)
        status = job.returncode
        deadline = time.monotonic() + (15 if status is not None else 0)
        while (left := processes_with(marker)) and time.monotonic() < deadline:
            time.sleep(0.05)
        for process in left:
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        job.wait()
        log.seek(0)
        output = log.read()
        print(output)
        assert status is not None, "the job hung"
        assert (status == 0) == succeeds
        assert not left
        assert not [name for name in os.listdir(scratch) if not name.startswith(("torch", "pytorch-", "pytest-"))]
        return output
