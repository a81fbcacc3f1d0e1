"""Going on after a rank has died or stopped: survivors, shrink_group, reconfigure and abort."""

import os
import random
import re
import runpy
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch._dynamo  # DDP needs it, and each fork would take seconds to import it.
import torch.distributed as dist
from forks import TIMEOUT, descriptors, eventually, fork, init, shared_segments, store_in, succeed, threads, total
from jobs import DATASET, ROOT, free_port, has_dataset
from torch.nn.parallel import DistributedDataParallel

import towline

KILLED = -signal.SIGKILL
has_reconfigure = pytest.mark.skipif(not hasattr(dist, "_reconfigure"), reason="this torch has no reconfigure")


def lose(victim: int, group: dist.ProcessGroup | None = None) -> None:
    """The victim, a rank of the group, dies once the others have nothing left to finish with it."""
    own = dist.get_rank(group)
    if own == victim:
        for _ in range(dist.get_world_size(group) - 1):
            dist.recv(torch.zeros(1), group=group)
        signal.raise_signal(signal.SIGKILL)
    dist.send(torch.zeros(1), group=group, group_dst=victim)
    with pytest.raises(dist.DistBackendError, match="towline peer_lost"):
        total(1, group)


def stop(process: int) -> None:
    os.kill(process, signal.SIGSTOP)
    tasks = Path(f"/proc/{process}/task")
    eventually(lambda: all(") T " in each.read_text() for each in tasks.glob("*/stat")))


def assert_ddp_averages(group: dist.ProcessGroup | None) -> None:
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False), process_group=group)
    model(torch.tensor([[6.0 * dist.get_rank(group)]])).sum().backward()
    assert model.module.weight.grad.item() == pytest.approx(3 * (dist.get_world_size(group) - 1))


def reconfigure(store: dist.Store, uuid: int, process: int, members: list[int]) -> None:
    store.set(f"handle {uuid} {process}", dist._get_reconfigure_handle())
    assert dist._reconfigure(uuid, [store.get(f"handle {uuid} {each}").decode() for each in members]).wait()


@pytest.mark.parametrize("victim", [0, 2])
def test_every_survivor_s_errors_name_the_killed_rank_and_its_host(tmp_path: Path, victim: int) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 4)
        receive = dist.irecv(torch.zeros(1), victim, tag=1)
        lose(victim)
        named = rf"(?s)towline peer_lost.*rank {victim}\b[^\n]*{socket.gethostname()}[^\n]* is lost"
        for call in (receive.wait, total, dist.barrier, lambda: dist.send(torch.zeros(1), victim)):
            with pytest.raises(dist.DistBackendError, match=named):
                call()

    assert fork(4, work) == [KILLED * (rank == victim) for rank in range(4)]


def test_survivors_keep_their_global_ranks_through_two_deaths(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 4)
        lose(0)
        team = towline.survivors()
        assert dist.get_process_group_ranks(team) == [1, 2, 3] and (dist.get_rank(), team.rank()) == (rank, rank - 1)
        assert_ddp_averages(team)
        lose(1, team)
        team = towline.survivors(team)
        assert dist.get_process_group_ranks(team) == [1, 3]
        assert total(rank, team) == total(rank, towline.channel("side", team)) == 4
        dist.send(torch.zeros(1), 4 - rank, team)
        assert towline.recv_message(group=team).source == 4 - rank

    assert fork(4, work) == [KILLED, 0, KILLED, 0]


def test_survivors_of_a_whole_group_are_all_its_ranks(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        first, second = towline.survivors(), towline.survivors()
        dist.destroy_process_group(first)
        assert total(1, second) == total() == 2
        with pytest.raises(ValueError, match=r"towline\.survivors: .* destroyed"):
            towline.survivors(first)

    succeed(2, work)


@pytest.mark.parametrize("seed", [0, 1, 2, *(pytest.param(each, marks=pytest.mark.slow) for each in range(3, 40))])
def test_survivors_of_kills_at_any_moment_have_applied_the_same_steps(tmp_path: Path, seed: int) -> None:
    chance = random.Random(seed)
    victims = chance.sample(range(5), 2)
    # The second often dies during the recovery from the first.
    first = chance.uniform(0.02, 0.05)
    delays = dict(zip(victims, [first, first + chance.uniform(0, 0.03)], strict=True))
    elements = 1 << chance.randrange(19)

    def work(rank: int) -> None:
        torch.set_num_threads(1)
        store = store_in(tmp_path)
        team = towline.ProcessGroupTowline(store, rank, 5, TIMEOUT)
        team.barrier().wait()
        if rank in victims:
            threading.Timer(delays[rank], signal.raise_signal, [signal.SIGKILL]).start()
        applied = []
        while applied[-1:] != [3]:
            try:
                gradient = torch.ones(elements)
                team.allreduce([gradient]).wait()
                assert gradient.min() == gradient.max() == team.size()
                team.barrier().wait()
                applied.append(team.size())
            except dist.DistBackendError as error:
                assert "towline peer_lost" in str(error)
                team = team.survivors()
        assert team.options.global_ranks_in_group == sorted(set(range(5)) - set(victims))
        assert store.compare_set("applied", "", str(applied)).decode() == str(applied)

    assert fork(5, work) == [KILLED * (rank in victims) for rank in range(5)]


@has_dataset
def test_the_example_outlives_the_rank_that_hosts_the_store(capfd) -> None:
    example = ROOT / "examples/pytorch/outlive_a_rank.py"
    port = free_port()

    def work(rank: int) -> None:
        torch.set_num_threads(1)
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE="4", RANK=str(rank))
        sys.path.insert(0, str(example.parent))
        sys.argv[1:] = ["--data", str(DATASET), "--steps", "200"]
        runpy.run_path(str(example), run_name="__main__")

    assert fork(4, work) == [KILLED, 0, 0, 0]
    output = capfd.readouterr().out
    assert len(re.findall(r"paused for \d+ ms at step 10[01], with ranks \[1, 2, 3\] left", output)) == 3
    ends = re.findall(r"test accuracy ([\d.]+)%, and weights that sum to (\S+)", output)
    assert len(ends) == 3 and len(set(ends)) == 1 and float(ends[0][0]) > 75


@pytest.mark.parametrize("flags", [0, 1], ids=["destroying", "aborting"])
def test_shrink_group_replaces_the_default_group_twice(tmp_path: Path, flags: int) -> None:
    def work(process: int) -> None:
        init(store_in(tmp_path), process, 4)
        for victim, members in ((1, [0, 2, 3]), (0, [2, 3])):
            lose(victim)
            # An abort would reach the ranks that have yet to see the death.
            dist.barrier(towline.survivors())
            shrunk = dist.shrink_group([victim], shrink_flags=flags)
            rank, size = members.index(process), len(members)
            assert shrunk is dist.group.WORLD and (dist.get_rank(), dist.get_world_size()) == (rank, size)
            assert dist.get_process_group_ranks(shrunk) == list(range(size))
            assert total(process) == total(process, dist.new_group()) == sum(members)
            assert_ddp_averages(None)
            dist.send(torch.zeros(1), (rank + 1) % size, tag=1)
            assert towline.recv_message(tag=1).source == (rank - 1) % size

    assert fork(4, work) == [KILLED, KILLED, 0, 0]


def test_shrink_group_leaves_a_living_rank_out_of_a_subgroup(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 4)
        group = dist.new_group([1, 2, 3])
        if rank in (1, 3):
            backend = group._get_backend(torch.device("cpu"))
            for excluded, cause in (([3], "size 3 has no rank 3"), ([group.rank()], "is excluded")):
                with pytest.raises(dist.DistBackendError, match=f"towline invalid_argument: shrink.*{cause}"):
                    backend.shrink(excluded)
            shrunk = dist.shrink_group([1], group)
            assert dist.get_process_group_ranks(shrunk) == [1, 3] and total(rank, shrunk) == 4
        assert total() == 4

    succeed(4, work)


@has_reconfigure
def test_reconfigure_drops_a_dead_rank_and_takes_in_its_replacement(tmp_path: Path) -> None:
    def work(process: int) -> None:
        store = store_in(tmp_path)
        rank = process % 3
        dist.init_process_group("towline", store=dist.HashStore(), rank=rank, world_size=3, enable_reconfigure=True)
        assert dist._supports_reconfigure()
        for call in (total, dist.new_group, towline.survivors):
            with pytest.raises(dist.DistBackendError, match="no peers until reconfigure"):
                call()
        if process < 3:
            reconfigure(store, 1, process, [0, 1, 2])
            lose(0)
            reconfigure(store, 2, process, [2, 1])
            assert (dist.get_rank(), dist.get_world_size()) == (2 - process, 2)
            assert total(process) == total(process, dist.new_group()) == 3
        reconfigure(store, 3, process, [1, 2, 3])
        state = torch.tensor([process])
        dist.broadcast(state, 0)
        assert state == 1 and total(process, dist.new_group()) == total(process, towline.channel("side")) == 6
        assert_ddp_averages(None)

    assert fork(4, work) == [KILLED, 0, 0, 0]


@has_reconfigure
def test_reconfigure_fails_what_is_pending_and_keeps_no_old_world(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        store = store_in(tmp_path)
        init(store, rank, 2)
        assert total() == 2
        before = threads(), descriptors(), shared_segments()
        for uuid in range(10):
            listener = dist.irecv(torch.zeros(1))
            store.set(f"handle {uuid} {rank}", dist._get_reconfigure_handle())
            dist._reconfigure(uuid, {store.get(f"handle {uuid} {each}").decode() for each in (rank, 1 - rank)}).wait()
            with pytest.raises(dist.DistBackendError, match="towline aborted"):
                listener.wait()
            assert total(dist.get_rank()) == 1
        del listener
        eventually(lambda: threads() <= before[0] and descriptors() <= before[1] and shared_segments() <= before[2])
        dist.barrier()

    succeed(2, work)


@has_reconfigure
def test_a_reconfigure_that_fails_names_the_cause_and_changes_nothing() -> None:
    def work(_: int) -> None:
        init(dist.HashStore(), 0, 1)
        absent = towline.ProcessGroupTowline(dist.HashStore(), 0, 1)
        handle = dist._get_reconfigure_handle
        stale = handle()
        assert handle() == stale
        for handles, seconds, cause in [
            (lambda: [], 1, "not among the 0"),
            (lambda: [handle()], 0, "not positive"),
            (lambda: [handle(), "noise"], 1, "address of rank 1"),
            (lambda: [stale], 1, "A handle serves one call"),
            (lambda: [handle(), handle()], 1, "one address twice"),
            (lambda: [handle(), absent.get_reconfigure_handle()], 0.1, "rank 1"),
        ]:
            with pytest.raises(dist.DistBackendError, match=cause):
                dist._reconfigure(1, handles(), timeout=timedelta(seconds=seconds))
            assert total() == 1
        dist.group.WORLD.abort()
        dist._reconfigure(2, [handle()]).wait()
        assert total() == 1
        dist.group.WORLD.shutdown()
        with pytest.raises(dist.DistBackendError, match="destroyed cannot be reconfigured"):
            handle()

    succeed(1, work)


@pytest.mark.parametrize("shared_memory", ["true", "false"])
def test_abort_releases_every_waiter_though_a_peer_is_stopped(tmp_path: Path, monkeypatch, shared_memory: str) -> None:
    def work(rank: int) -> None:
        torch.set_num_threads(1)
        store = store_in(tmp_path)
        init(store, rank, 2, timeout=timedelta(hours=1))
        side = dist.new_group(timeout=timedelta(hours=1))
        peer = int(total(rank * os.getpid()))
        data = torch.ones(1 << 20)
        if rank == 1:
            begun = dist.all_reduce(data, async_op=True)
            store.set("begun", "yes")
            with pytest.raises(dist.DistBackendError, match=r"towline (aborted|peer_lost)"):
                begun.wait()
            store.set("told", "yes")
            return

        store.wait(["begun"])
        stop(peer)
        works = [
            dist.all_reduce(data, async_op=True),
            dist.all_reduce(data[::2], async_op=True),
            dist.barrier(side, async_op=True),
            dist.isend(torch.ones(1 << 20), 1),
            dist.irecv(torch.zeros(1), 1),
            dist.irecv(torch.zeros(1), group=side),
            dist.group.WORLD.recv([torch.zeros(1)], 0, 0),
        ]
        with ThreadPoolExecutor(len(works) + 1) as pool:
            waiters = [pool.submit(each.wait) for each in (*works, works[0].get_future())]
            dist.distributed_c10d._abort_process_group()
            assert all("towline aborted" in str(each.exception()) for each in waiters)
        data.fill_(7)
        os.kill(peer, signal.SIGCONT)
        store.wait(["told"])
        time.sleep(0.05)
        assert data.min() == data.max() == 7

    monkeypatch.setenv("TOWLINE_LOST_AFTER", "never")
    monkeypatch.setenv("TOWLINE_SHARED_MEMORY", shared_memory)
    succeed(2, work)


def test_an_abort_beside_a_stopped_peer_spares_the_world_s_other_groups(tmp_path: Path, monkeypatch) -> None:
    def work(rank: int) -> None:
        store = store_in(tmp_path)
        init(store, rank, 2)
        group = dist.new_group()
        peer = int(total(rank * os.getpid()))
        if rank == 0:
            stop(peer)
            pending = dist.barrier(group, async_op=True)
            group.abort()
            time.sleep(0.3)
            os.kill(peer, signal.SIGCONT)
            with pytest.raises(dist.DistBackendError, match="towline aborted"):
                pending.wait()
        assert total() == 2

    monkeypatch.setenv("TOWLINE_LOST_AFTER", "never")
    succeed(2, work)
