"""A joined world lasts as long as its groups, and leaves nothing behind."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from forks import (
    descriptors,
    eventually,
    init,
    shared_segments,
    standalone,
    store_in,
    succeed,
    threads,
    total,
)


def resources():
    return threads(), descriptors(), shared_segments()


def resources_between_worlds():
    """The library makes the bell that wakes a process once, with its first world."""
    alone = threads()
    standalone(dist.HashStore(), 0, 1).shutdown()
    eventually(lambda: threads() == alone)
    return resources()


@pytest.mark.parametrize("world", ["towline", "gloo"])
def test_a_subgroup_costs_no_thread_or_connection(tmp_path: Path, world: str) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 3, world)
        everyone = dist.new_group(backend="towline")
        everyone.alltoall_base(torch.zeros(3), torch.zeros(3), [], []).wait()
        before = resources()
        for members in ([0, 1], [1, 2], [0, 1, 2]):
            group = dist.new_group(members, backend="towline")
            assert rank not in members or total(rank, group) == sum(members)
        assert resources() == before
        dist.barrier()

    succeed(3, work)


def test_groups_in_another_backend_s_world_have_any_ranks_and_end(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 3, "gloo")
        before = resources_between_worlds()
        kept = []
        for members in ([0, 1], [0, 1, 2], [1, 2], [0, 1, 2]):
            group = dist.new_group(members, backend="towline")
            if rank not in members:
                continue
            assert total(rank, group) == sum(members)
            # So some ranks still have a world that others have left.
            if rank == 0:
                dist.destroy_process_group(group)
            else:
                kept.append(group)
        for group in kept:
            dist.destroy_process_group(group)
        del group, kept
        eventually(lambda: resources() == before)
        dist.barrier()

    succeed(3, work)


@pytest.mark.parametrize("ending", ["destroyed", "shut down", "aborted and dropped", "dropped"])
def test_a_world_ends_with_its_last_group(tmp_path: Path, ending: str) -> None:
    def work(rank: int) -> None:
        store = store_in(tmp_path)
        before = resources_between_worlds()
        for _ in range(5):
            if ending == "destroyed":
                init(store, rank, 2)
                group = dist.new_group()
            else:
                group = standalone(store, rank, 2)
            assert total(1, group) == 2
            assert all(now > earlier for now, earlier in zip(resources(), before, strict=True))
            if ending == "destroyed":
                dist.destroy_process_group()
            elif ending == "shut down":
                group.shutdown()
            else:
                if ending != "dropped":
                    group.abort()
                del group
            eventually(lambda: resources() == before)

    succeed(2, work)


def test_what_is_pending_at_the_last_group_s_end_finishes(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        torch.set_num_threads(1)
        store = store_in(tmp_path)
        before = threads()
        init(store, rank, 2)
        if rank == 1:
            store.wait(["destroyed"])
        strided, sparse = torch.ones(2, 1 << 17).t(), torch.ones(1 << 14).to_sparse()
        works = [dist.all_reduce(each, async_op=True) for each in (strided, strided, sparse)]
        dist.destroy_process_group()
        store.set("destroyed", "yes")
        eventually(lambda: threads() == before)
        assert all(each.wait() for each in works)
        assert strided.unique().tolist() == [4] and sparse.to_dense().unique().tolist() == [2]

    succeed(2, work)


def test_a_new_group_follows_an_abort_of_the_default_one(tmp_path: Path) -> None:
    def work(rank: int) -> None:
        init(store_in(tmp_path), rank, 2)
        if rank == 0:
            dist.group.WORLD.abort()
        with pytest.raises(dist.DistBackendError, match="towline aborted"):
            dist.barrier()
        assert total(1, dist.new_group()) == 2

    succeed(2, work)
