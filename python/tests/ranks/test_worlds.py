"""Tests that destroy the default group, and make it in other ways."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import towline


def test_destroying_wakes_a_listener_and_a_new_init_starts_clean(rank: int, size: int) -> None:
    dist.send(torch.tensor([-1]), (rank + 1) % size, tag=9)
    old_channel = towline.channel("kept")
    listener: Any = dist.irecv(torch.zeros(1), group=old_channel)
    with ThreadPoolExecutor() as threads:
        listening = threads.submit(listener.wait)
        dist.barrier()
        dist.destroy_process_group()
        with pytest.raises(dist.DistBackendError, match=r"towline shutdown: .* was destroyed"):
            listening.result()
    with pytest.raises(dist.DistBackendError, match="was destroyed"):
        old_channel.barrier()

    dist.init_process_group("towline")
    assert towline.channel("kept") is not old_channel
    data = torch.tensor([rank])
    dist.isend(data.clone(), (rank + 1) % size, tag=9)
    dist.recv(data, (rank - 1) % size, tag=9)
    assert data.item() == (rank - 1) % size


@pytest.mark.parametrize("world", ["towline", "gloo"])
def test_groups_come_back_in_a_new_world(rank: int, size: int, world: str) -> None:
    # The last rank has no group in the second round, and so cannot count them.
    for turn, members in enumerate((size, size - 1, size)):
        dist.destroy_process_group()
        # Only a Towline world finds its ranks under mpirun, and its store outlives it.
        dist.init_process_group("towline")
        # torchrun's store keeps the keys of every turn, and Gloo would take them for news.
        store = dist.PrefixStore(f"{world} {turn}", dist.distributed_c10d._get_default_store())
        dist.destroy_process_group()
        dist.init_process_group(world, store=store, rank=rank, world_size=size)
        group: Any = dist.new_group(list(range(members)), backend="towline")
        if rank < members:
            count = torch.ones(1)
            dist.all_reduce(count, group=group)
            assert count.item() == members
        dist.barrier()
    dist.destroy_process_group()


def group_from_a_store_of_its_own(name, members, seconds=20):
    """As trainers make one to reach an inference server."""
    world_store = dist.distributed_c10d._get_default_store()
    store = dist.PrefixStore(name, world_store.underlying_store)
    place = members.index(dist.get_rank())
    group, _ = dist.distributed_c10d._new_process_group_helper(
        len(members), place, [], "towline", store, name, timeout=timedelta(seconds=seconds)
    )
    dist.distributed_c10d._world.pg_group_ranks[group] = {each: each for each in range(len(members))}
    return group


def test_ranks_may_change_places_in_a_store(rank, size) -> None:
    group = group_from_a_store_of_its_own("swapped", [0, 2, 1])
    ranks = torch.zeros(size, dtype=torch.int64)
    dist.all_gather_into_tensor(ranks, torch.tensor([rank]), group)
    assert ranks.tolist() == [0, 2, 1]


def test_a_rank_that_stays_away_from_a_store_is_named(rank) -> None:
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="rank 1 has not come to the group's store"):
            group_from_a_store_of_its_own("deserted", [0, 1], seconds=0.05)
    dist.barrier()


def test_a_store_of_two_ranks_leaves_later_groups_in_step(rank, size) -> None:
    groups = [group_from_a_store_of_its_own("pair", [0, 1])] if rank < 2 else []
    for group in [*groups, dist.new_group(timeout=timedelta(seconds=5))]:
        count = torch.ones(1)
        dist.all_reduce(count, group=group)
        assert count.item() == group.size()


def test_new_group_waits_for_no_rank(rank, size) -> None:
    if rank != 0:
        dist.barrier()
    group = dist.new_group(timeout=timedelta(seconds=5))
    if rank == 0:
        dist.barrier()
    assert group.size() == size


def test_a_group_splits(rank: int) -> None:
    # As device_id= would. torch 2.11 splits only such a group, and that argument takes only a GPU there.
    world: Any = dist.group.WORLD
    world.bound_device_id = torch.device("cpu", 0)
    pair: Any = dist.split_group(split_ranks=[[0, 1]])
    if rank < 2:
        data = torch.tensor([rank + 1])
        dist.all_reduce(data, group=pair)
        assert data.item() == 3
    dist.destroy_process_group()


def test_towline_groups_work_in_a_mixed_world(rank: int, size: int) -> None:
    dist.destroy_process_group()
    dist.init_process_group("cpu:towline,cuda:gloo")
    count = torch.ones(1)
    dist.all_reduce(count)
    dist.all_reduce(count, group=towline.channel("mixed"))
    assert count.item() == size * size
    dist.destroy_process_group()


@pytest.mark.gpu
def test_a_world_bound_to_a_device_makes_groups_and_meshes(rank: int, size: int, gpu: torch.device) -> None:
    dist.destroy_process_group()
    dist.init_process_group("towline", device_id=gpu)
    dist.barrier()
    mesh = init_device_mesh("cuda", (1, size))
    groups: list[Any] = [mesh.get_group(0), mesh.get_group(1), dist.new_group(backend="gloo"), towline.channel("bound")]
    pair = dist.new_group([0, 1])
    for group in groups + ([pair] if rank < 2 else []):
        count = torch.ones(1, device=gpu)
        dist.all_reduce(count, group=group)
        assert count.item() == group.size()
    dist.barrier()
    dist.destroy_process_group()


@pytest.mark.gpu
@pytest.mark.real_kernels
@pytest.mark.parametrize("world", ["towline", "cpu:towline,cuda:nccl"])
def test_nccl_works_beside_towline(rank: int, size: int, gpu: torch.device, world: str) -> None:
    if "nccl" in world and torch.cuda.device_count() < size and hasattr(dist.distributed_c10d, "ProcessGroupNCCL2"):
        pytest.skip("this torch connects a NCCL world at once, which takes a GPU for each rank")
    dist.destroy_process_group()
    dist.init_process_group(world)
    backend = "nccl" if world == "towline" else None
    # NCCL refuses two ranks on one GPU, so with too few GPUs each rank has a NCCL group to itself.
    dense, _ = dist.new_subgroups(size if torch.cuda.device_count() >= size else 1, backend=backend)
    assert dense._get_backend(gpu).name() == "nccl"
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).to(gpu), process_group=dense)
    control = towline.channel("control")
    heard = torch.zeros(1)
    listener: Any = dist.irecv(heard, group=control)

    model(torch.ones(4, device=gpu)).backward()
    gradient = model.module.weight.grad
    dist.all_reduce(gradient, group=control)
    torch.testing.assert_close(gradient, torch.full_like(gradient, size))
    dist.send(torch.tensor([1.0 + rank]), (rank + 1) % size, control)
    assert listener.wait() and heard.item() == 1 + (rank - 1) % size
    dist.barrier(control)
    dist.destroy_process_group()
