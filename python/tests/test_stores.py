"""A group's peers are those of its store."""

import gc
import logging
import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from forks import (
    TIMEOUT,
    eventually,
    fork,
    has_ended,
    init,
    standalone,
    store_in,
    succeed,
    threads,
    total,
)

import towline
from towline import _process


def test_a_group_joins_ranks_of_two_jobs_and_a_process_of_none(tmp_path: Path) -> None:
    def work(process: int) -> None:
        job, rank = divmod(process, 2)
        if job < 2:
            init(store_in(tmp_path, f"job {job}"), rank, 2)
        for name, members in {"across": [0, 3], "led by a job": [1, 4], "led by a newcomer": [4, 2]}.items():
            if process not in members:
                continue
            group, _ = dist.distributed_c10d._new_process_group_helper(
                2, members.index(process), [], "towline", store_in(tmp_path), name, timeout=TIMEOUT
            )
            weights = torch.full((1 << 16,), process)
            group.broadcast([weights]).wait()
            assert weights.unique().tolist() == [members[0]]
        if job < 2:
            assert total(process, dist.new_group()) == 4 * job + 1

    succeed(5, work)


def test_worlds_of_any_sizes_follow_each_other_in_one_store(tmp_path: Path) -> None:
    def work(process: int) -> None:
        store = store_in(tmp_path)
        for turn, members in enumerate(([0], [0, 1], [2, 1, 0], [1, 2], [1])):
            if process in members:
                init(store, members.index(process), len(members))
                assert total(process) == total(process, dist.new_group()) == sum(members)
                dist.destroy_process_group()
            store.add(f"turn {turn}", 1)
            eventually(lambda turn=turn: store.add(f"turn {turn}", 0) == 3)

    succeed(3, work)


@pytest.mark.parametrize("destroys", [True, False])
def test_a_rank_exits_while_its_peer_goes_on(tmp_path: Path, destroys: bool) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        second = int(total(rank * os.getpid()))
        if rank == 0:
            eventually(lambda: has_ended(second))
            with pytest.raises(dist.DistBackendError, match=r"(?s)towline (closed|peer_left).*rank 1"):
                dist.barrier()
        elif destroys:
            dist.destroy_process_group()

    succeed(2, work)


def test_a_former_peer_s_death_does_no_harm(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 3)
        victim = int(total(os.getpid() if rank == 2 else 0))
        dist.destroy_process_group()
        if rank == 2:
            signal.raise_signal(signal.SIGKILL)
        eventually(lambda: has_ended(victim))
        init(store_in(tmp_path), rank, 2)
        assert total() == 2

    assert fork(3, work) == [0, 0, -signal.SIGKILL]


def test_survivors_hear_who_was_killed_and_go_on_in_a_subgroup(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 3)
        pair = dist.new_group([0, 1])
        if rank == 2:
            for peer in (0, 1):
                dist.recv(torch.zeros(1), peer)
            signal.raise_signal(signal.SIGKILL)
        dist.send(torch.zeros(1), 2)
        with pytest.raises(dist.DistBackendError, match=rf"(?s)towline peer_lost.*rank 2.*{socket.gethostname()}"):
            total()
        assert total(1, pair) == 2

    assert fork(3, work) == [0, 0, -signal.SIGKILL]


@pytest.mark.parametrize("parents_group", ["destroyed", "alive"])
def test_forked_workers_make_a_world(tmp_path: Path, parents_group: str) -> None:
    def worker(rank: int) -> None:
        if parents_group == "alive":
            for call in (dist.barrier, dist.new_group):
                with pytest.raises(dist.DistBackendError, match="forked"):
                    call()
            dist.destroy_process_group()
        assert towline.counters()["submitted"] == 0
        init(store_in(tmp_path, "workers"), rank, 2)
        # A copy that the pool makes, and then a send that only the worker's end delivers.
        strided = torch.ones(2, 1 << 17).t()
        dist.all_reduce(strided, async_op=True).get_future().wait()
        if rank == 0:
            dist.isend(strided, 1)
        else:
            time.sleep(0.2)
            received = torch.zeros(strided.shape)
            dist.recv(received, 0)
            assert received.unique().tolist() == [2]

    def work(rank: int) -> None:
        torch.set_num_threads(1)
        init(store_in(tmp_path), rank, 2)
        assert total() == 2
        if parents_group == "destroyed":
            dist.destroy_process_group()
        if rank == 0:
            succeed(2, worker)
        if parents_group == "alive":
            assert total() == 2

    succeed(2, work)


def test_messages_with_a_named_rank_take_the_group_s_timeout(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        group = dist.new_group(timeout=timedelta(seconds=0.1))
        listeners = [dist.irecv(torch.zeros(1), group=group, tag=1), towline.irecv_message(group=group, tag=1)]
        for call in (
            lambda: dist.recv(torch.zeros(1), 1 - rank, group),
            lambda: towline.recv_message(1 - rank, group),
            lambda: dist.send(torch.zeros(1 << 20), 1 - rank, group, tag=2),
        ):
            with pytest.raises(dist.DistBackendError, match=rf"(?s)towline timeout.*rank {1 - rank}"):
                call()
        assert all(towline.cancel(each) for each in listeners)
        dist.barrier()

    succeed(2, work)


def test_a_message_timeout_in_the_environment_comes_before_the_group_s(tmp_path: Path, monkeypatch) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        group = dist.new_group(timeout=timedelta(seconds=0.01))
        if rank == 0:
            time.sleep(0.2)
            dist.send(torch.ones(1), 1, group)
        else:
            assert towline.recv_message(0, group).source == 0

    monkeypatch.setenv("TOWLINE_MESSAGE_TIMEOUT", "never")
    succeed(2, work)


def test_counters_and_pending_cover_all_worlds(tmp_path: Path) -> None:
    def work(_: int) -> None:
        init(dist.HashStore(), 0, 1)
        other = standalone(dist.HashStore(), 0, 1)
        receives = [other.recv([torch.zeros(1)], 0, 11)]
        time.sleep(0.1)
        receives.append(dist.irecv(torch.zeros(1), tag=22))
        older, newer = towline.pending()
        assert "11" in older.operation and older.channel.startswith("world/group ")
        assert "22" in newer.operation and newer.channel == "world/default"
        assert towline.counters()["submitted"] == 2
        assert all(towline.cancel(each) for each in receives)
        both = threads()
        other.shutdown()
        eventually(lambda: threads() < both)
        assert towline.counters()["submitted"] == 2 and not towline.pending()

    succeed(1, work)


def test_the_log_says_which_world_and_why_and_shows_no_address(tmp_path: Path, monkeypatch, capfd) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        assert total(1, dist.new_group()) == 2

    monkeypatch.setenv("TOWLINE_LOG_LEVEL", "debug")
    succeed(2, work)
    log = capfd.readouterr().err
    assert log.count('"default" of 2 ranks has joined a world of its own, because rank 0 (process') == 2
    assert log.count('"group 1" of 2 ranks is a channel of the default group\'s world') == 2
    stored = (tmp_path / "store").read_bytes().split(b'"address": "')[1:]
    assert stored and not any(each.partition(b'"')[0].decode() in log for each in stored)


def test_python_s_logging_hears_which_world(caplog) -> None:
    def work(_: int) -> None:
        with caplog.at_level(logging.INFO, "towline"):
            standalone(dist.HashStore(), 0, 1)
        assert "is no rank of mpirun or srun" in caplog.text

    succeed(1, work)


def test_a_standalone_backend_serves_a_group_made_by_hand(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        store = store_in(tmp_path)
        backend = towline.ProcessGroupTowline(store, rank=rank, size=2, timeout=TIMEOUT)
        assert isinstance(backend, towline.ProcessGroupTowline) and (backend.rank(), backend.size()) == (rank, 2)
        backend._set_sequence_number_for_group()
        group = dist.ProcessGroup(store, rank, 2)
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, backend)
        del backend
        gc.collect()
        data = torch.tensor([rank + 1])
        dist.all_reduce(data, group=group)
        assert data.item() == 3 and not dist.is_initialized()
        group.shutdown()
        with pytest.raises(dist.DistBackendError, match="was destroyed"):
            dist.all_reduce(data, group=group)

    succeed(2, work)


def test_threads_of_one_process_may_be_the_ranks() -> None:
    def work(_: int) -> None:
        store = dist.HashStore()
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(lambda rank: total(rank, standalone(store, rank, 3)), range(3))) == [3] * 3

    succeed(1, work)


def test_a_store_that_ends_with_rank_0_has_served_everyone() -> None:
    def work(rank: int) -> None:
        descriptor = listener.detach()
        store = dist.TCPStore(*address, is_master=rank == 0, master_listen_fd=descriptor if rank == 0 else None)
        group = standalone(store, rank, 3)
        del store
        assert total(1, group) == 3

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        succeed(3, work)


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("TOWLINE_INTERFACE", "nowhere0", r"rank 1 \(process \d+ on .*cannot listen.*nowhere0"),
        ("TOWLINE_CHUNK_BYTES", "65536", "TOWLINE_CHUNK_BYTES"),
    ],
)
def test_one_rank_s_bad_setting_is_named_on_all(tmp_path: Path, variable: str, value: str, cause: str) -> None:
    def work(rank: int) -> None:
        if rank == 1:
            os.environ[variable] = value
        with pytest.raises(dist.DistBackendError, match=f"(?s){cause}"):
            init(store_in(tmp_path), rank, 3)
        os.environ.pop(variable, None)
        init(store_in(tmp_path), rank, 3)
        assert total() == 3

    succeed(3, work)


def test_ctrl_c_interrupts_a_join(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        store = store_in(tmp_path)
        if rank == 0:
            store.set("process", str(os.getpid()))
            signal.signal(signal.SIGINT, signal.default_int_handler)
            with pytest.raises(KeyboardInterrupt):
                standalone(store, 0, 2, timedelta(minutes=10))
            store.set("interrupted", "yes")
            return

        def interrupt(*_: object) -> None:
            time.sleep(0.2)
            os.kill(int(store.get("process")), signal.SIGINT)
            store.wait(["interrupted"])
            sys.exit()

        # This rank comes to the store, and then never joins.
        with mock.patch.object(_process.load_backend(), "join", interrupt):
            standalone(store, 1, 2)

    succeed(2, work)


def test_bad_arguments_of_a_standalone_backend_are_named() -> None:
    def work(_: int) -> None:
        store = dist.HashStore()
        for arguments, error, cause in [
            (("store", 0, 1), TypeError, "must be a torch.distributed.Store, not str"),
            ((store, 2, 2), ValueError, "size 2 has no rank 2"),
            ((store, 0, 0), ValueError, "size 0 has no rank 0"),
            ((store, 0.0, 1), TypeError, "float"),
            ((store, 0, 1, 30), TypeError, "timedelta, not int"),
            ((store, 0, 1, timedelta(0)), ValueError, "must be positive"),
            ((store, 0, 2, timedelta(seconds=0.01)), dist.DistBackendError, "rank 1 has not come"),
        ]:
            with pytest.raises(error, match=cause):
                towline.ProcessGroupTowline(*arguments)
        assert total(1, standalone(store, 0, 1, timedelta(days=30_000))) == 1

    succeed(1, work)
