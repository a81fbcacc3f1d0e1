"""What is refused before MPI starts, which can therefore be tested in this process."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import towline


@pytest.fixture(autouse=True)
def uncounted_groups(monkeypatch) -> None:
    """torch counts a refused group too, and later tests' forks would name their groups by that count."""
    monkeypatch.setattr(dist.distributed_c10d, "_group_count", 0)


def test_without_a_launcher_the_error_gives_the_launch_lines() -> None:
    with pytest.raises(dist.DistBackendError, match=r"(?s)mpirun -n N.*srun --mpi=pmix.*torchrun"):
        dist.init_process_group("towline")


def test_plain_srun_is_told_to_add_pmix(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    with pytest.raises(dist.DistBackendError, match="add --mpi=pmix"):
        dist.init_process_group("towline")


def test_another_torch_version_is_told_to_rebuild(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(torch, "__version__", "2.99.0+cpu")
    with pytest.raises(ImportError, match=r"(?s)built for torch 2\..*this is torch 2\.99\.0.*pip install"):
        dist.init_process_group("towline")


def test_a_part_of_an_mpi_job_needs_an_address(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "0")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "3")
    with pytest.raises(ValueError, match="MASTER_ADDR expected"):
        dist.init_process_group("towline", rank=0, world_size=2)


def test_two_mpis_are_refused_by_name(tmp_path: Path) -> None:
    other = tmp_path / "libmpich.so.12"
    subprocess.run(["c++", "-shared", "-x", "c++", "/dev/null", "-o", other], check=True)
    program = f"""import ctypes, os, torch.distributed as dist
ctypes.CDLL({str(other)!r})
dist.init_process_group("towline", store=dist.HashStore(), rank=0, world_size=1)
dist.destroy_process_group()
print("a joined world does not mind", flush=True)
os.environ["OMPI_COMM_WORLD_SIZE"] = "1"
dist.init_process_group("towline")"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert "does not mind" in result.stdout
    error = result.stderr
    assert "two MPI libraries" in error and str(other) in error and "libmpi.so.40" in error


def test_other_backends_meet_torchs_own_rendezvous(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK expected"):
        dist.init_process_group("gloo")


def test_channels_and_counters_need_a_group() -> None:
    for call in (lambda: towline.channel("early"), towline.counters, towline.pending, towline.recv_message):
        with pytest.raises((ValueError, RuntimeError), match="init_process_group"):
            call()


def test_importing_torch_registers_the_backend_and_loads_no_mpi() -> None:
    check = "import torch; print(torch.distributed.Backend.TOWLINE, 'libmpi' in open('/proc/self/maps').read())"
    assert subprocess.check_output([sys.executable, "-c", check], text=True, timeout=100).split() == [
        "towline",
        "False",
    ]
