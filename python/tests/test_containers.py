"""Ranks in the namespaces that containers give them."""

import ctypes
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from forks import init, shared_segments, store_in, succeed
from jobs import HERE, run, torchrun

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, for namespaces")
FLAGS = {"mount": 0x20000, "uts": 0x4000000, "user": 0x10000000, "pid": 0x20000000, "network": 0x40000000}


def unshare(*kinds: str) -> None:
    if ctypes.CDLL(None, use_errno=True).unshare(sum(FLAGS[kind] for kind in kinds)) != 0:
        raise OSError(ctypes.get_errno(), f"no new namespace of the kinds {kinds}")


def sum_through_shared_memory(store: dist.Store, rank: int) -> None:
    torch.set_num_threads(1)
    init(store, rank, 2)
    data = torch.ones(8 << 20)
    dist.all_reduce(data)
    assert data.min() == data.max() == 2
    assert shared_segments() >= 2
    dist.barrier()


def test_two_jobs_with_the_same_process_ids_share_the_temporary_folders(tmp_path: Path) -> None:
    def container(number: int) -> None:
        unshare("pid")
        succeed(1, lambda _: succeed(2, lambda rank: sum_through_shared_memory(store_in(tmp_path, str(number)), rank)))

    succeed(2, container)


@pytest.mark.slow
def test_two_containers_each_run_torchrun() -> None:
    twice = '"$@" & "$@" && wait $!'
    container = ["unshare", "--pid", "--fork", "--mount-proc", *torchrun(2), HERE / "programs/worker.py", "return"]
    assert run(["sh", "-c", twice, "sh", *container]).count("counted 2") == 4


@pytest.mark.parametrize("kind", ["user", "pid"])
def test_ranks_in_different_namespaces_keep_shared_memory(tmp_path: Path, kind: str) -> None:
    if subprocess.run(["unshare", f"--{kind}", "--fork", sys.executable, "-V"], capture_output=True).returncode:
        pytest.skip(f"this machine allows no {kind} namespace")

    def container(rank: int) -> None:
        unshare(kind)
        if kind == "user":
            Path("/proc/self/setgroups").write_text("deny")
            for table in ("uid_map", "gid_map"):
                Path("/proc/self", table).write_text(f"{1000 + rank} 0 1")
        succeed(1, lambda _: sum_through_shared_memory(store_in(tmp_path), rank))

    succeed(2, container)


def test_a_small_dev_shm_no_home_a_long_name_no_dns_and_ipv6_alone(tmp_path: Path) -> None:
    def container(_: int) -> None:
        unshare("mount", "uts", "network")
        setup = "mount --make-rprivate / && mount -t tmpfs -o size=16m tmpfs /dev/shm && "
        setup += "ip link set lo up && ip address delete 127.0.0.1/8 dev lo"
        subprocess.run(setup, shell=True, check=True)
        socket.sethostname("a-very-long-name-that-no-server-resolves".ljust(64, "x"))
        os.environ.pop("HOME", None)
        succeed(2, lambda rank: sum_through_shared_memory(store_in(tmp_path), rank))

    succeed(1, container)
