"""Threads, channels and groups."""

import inspect
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

import towline


def test_a_listener_hears_everyone_while_the_main_thread_sends(rank: int, size: int, device: torch.device) -> None:
    rounds = 200

    def listen() -> list[tuple[int, int]]:
        data = torch.zeros(1, dtype=torch.int64, device=device)
        return [(dist.recv(data, tag=3), int(data)) for _ in range(rounds * (size - 1))]

    others = [each for each in range(size) if each != rank]
    with ThreadPoolExecutor() as threads:
        listening = threads.submit(listen)
        for number in range(rounds):
            for other in others:
                dist.send(torch.tensor([number], device=device), other, tag=3)
    for other in others:
        assert [number for source, number in listening.result() if source == other] == list(range(rounds))


def test_one_thread_sends_while_another_reduces(rank: int, size: int) -> None:
    def rounds(point_to_point: bool) -> None:
        chance = random.Random(2 * rank + point_to_point)
        # Many at a time, since on a loaded machine each wait can cost a time slice.
        for numbers in torch.arange(10_000).split(50):
            time.sleep(chance.random() / 1000)
            data = numbers.clone()
            works: list[Any] = []
            for each in data.split(1):
                if point_to_point:
                    dist.isend(each * size, (rank + 1) % size)
                    works.append(dist.irecv(each, (rank - 1) % size))
                else:
                    works.append(dist.all_reduce(each, async_op=True))
            assert all(work.wait() for work in works)
            assert torch.equal(data, numbers * size)

    with ThreadPoolExecutor() as threads:
        list(threads.map(rounds, [False, True]))


def test_groups_need_no_common_order(rank: int, size: int, device: torch.device) -> None:
    groups: list[Any] = [dist.new_group(), dist.new_group(), None]
    tensors = [torch.full((100_000,), index + 1.0, device=device) for index in range(3)]
    order = [(index + rank) % 3 for index in range(3)]
    for work in [dist.all_reduce(tensors[index], group=groups[index], async_op=True) for index in order]:
        work.wait()
    assert [each.unique().item() for each in tensors] == [size, 2 * size, 3 * size]


def test_threads_open_their_own_channels(rank: int, size: int) -> None:
    def reduce(index: int) -> list[float]:
        group = towline.channel(f"thread {index}")
        assert group is towline.channel(name=f"thread {index}", group=None)
        assert (dist.get_rank(group), dist.get_world_size(group), dist.get_backend(group)) == (rank, size, "towline")
        tensors = [torch.tensor(100.0 * index + number) for number in range(50)]
        for tensor in tensors:
            dist.all_reduce(tensor, dist.ReduceOp.AVG, group)
        return [round(each.item()) for each in tensors]

    order = random.Random(rank).sample(range(6), 6)
    with ThreadPoolExecutor(6) as threads:
        assert list(threads.map(reduce, order)) == [list(range(100 * each, 100 * each + 50)) for each in order]


def test_a_channel_on_one_rank_does_not_disturb_new_groups(rank: int, size: int) -> None:
    if rank == 0:
        towline.channel("only here")
    for local in (False, True):
        count = torch.ones(1)
        group: Any = dist.new_group(use_local_synchronization=local)
        dist.all_reduce(count, group=group)
        assert count.item() == size


def test_a_subgroup_needs_nothing_from_the_other_ranks(rank: int, size: int) -> None:
    pair: Any = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        for group in (pair, towline.channel("inner", pair)):
            data = torch.tensor([rank])
            dist.broadcast(data, size - 1, group)
            assert data.item() == size - 1
            if rank == 0:
                assert dist.recv(data, group=group) == size - 1
            else:
                dist.send(data, 0, group)
    else:
        with pytest.raises(ValueError, match="not in the group"):
            towline.channel("inner", pair)
    dist.barrier()


@pytest.mark.skipif("sort_ranks" not in inspect.signature(dist.new_group).parameters, reason="this torch sorts ranks")
def test_a_group_keeps_its_ranks_in_the_order_given(rank: int, size: int) -> None:
    backwards = list(reversed(range(size)))
    unsorted: dict[str, Any] = {"sort_ranks": False}
    group: Any = dist.new_group(backwards, **unsorted)
    for each in (group, towline.channel("backwards", group)):
        whole = torch.zeros(size, dtype=torch.int64)
        dist.all_gather_into_tensor(whole, torch.tensor([rank]), each)
        assert whole.tolist() == backwards


def test_a_gloo_group_works_beside_ours(rank: int, size: int) -> None:
    gloo: Any = dist.new_group(backend="gloo")
    ours = torch.rand(1000, generator=torch.Generator().manual_seed(rank))
    theirs = ours.clone()
    for work in (dist.all_reduce(ours, async_op=True), dist.all_reduce(theirs, group=gloo, async_op=True)):
        work.wait()
    torch.testing.assert_close(ours, theirs)
    with pytest.raises(ValueError, match='not "gloo"'):
        towline.channel("any", gloo)
    dist.barrier()


def test_callbacks_may_block_on_further_collectives(size: int, device: torch.device) -> None:
    def again(index: int) -> Any:
        group = towline.channel(f"callback {index}")

        def callback(done: Any) -> float:
            second = dist.all_reduce(done.value()[0], group=group, async_op=True)
            return float(second.get_future().wait()[0])

        return dist.all_reduce(torch.ones(1, device=device), group=group, async_op=True).get_future().then(callback)

    assert torch.futures.wait_all([again(index) for index in range(8)]) == [size * size] * 8


def test_a_future_completes_while_many_callbacks_block(rank: int, size: int) -> None:
    gate = threading.Event()
    entered = threading.Semaphore(0)

    def block(_: object) -> None:
        entered.release()
        gate.wait()

    receives: list[Any] = [dist.irecv(torch.zeros(1), (rank - 1) % size) for _ in range(301)]
    blocked = [each.get_future().then(block) for each in receives[:-1]]
    last = receives[-1].get_future()
    dist.barrier()
    for _ in receives:
        dist.isend(torch.ones(1), (rank + 1) % size)
    try:
        assert last.wait()[0].item() == 1
        assert all(entered.acquire(timeout=60) for _ in blocked)
    finally:
        gate.set()
    torch.futures.wait_all(blocked)


def test_a_listener_outlasts_the_timeout_of_its_group(rank: int) -> None:
    group: Any = dist.new_group(timeout=timedelta(milliseconds=100))
    data = torch.tensor([rank])
    if rank == 0:
        assert dist.recv(data, group=group) == data.item() == 1
    elif rank == 1:
        time.sleep(1)
        dist.send(data, 0, group)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_harms_nothing(size: int, device: torch.device) -> None:
    data = torch.ones(1 << 20, device=device)
    work = dist.all_reduce(data, async_op=True)
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except dist.DistBackendError as error:
            os._exit(0 if "fork" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    work.wait()
    assert data.unique().tolist() == [size]
