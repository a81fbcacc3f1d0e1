"""What a group says of its own failure, and timeouts that are extended for a while."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch._C._distributed_c10d import ErrorType, WorkResult

import towline

BRIEF = timedelta(milliseconds=100)
can_extend = pytest.mark.skipif(
    not hasattr(dist.ProcessGroup, "_add_ephemeral_timeout"), reason="this torch extends NCCL's timeouts alone"
)


def error_of(group):
    backend = group._get_backend(torch.device("cpu"))
    return backend.get_error()


@pytest.mark.parametrize("work_is", ["waited for", "kept", "dropped late"])
def test_a_group_reports_its_timeout(rank, work_is) -> None:
    group = dist.new_group(timeout=BRIEF)
    assert error_of(group) == ErrorType.SUCCESS
    dist.barrier()
    if rank == 0:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        while any("all_reduce" in each.operation for each in towline.pending()):
            time.sleep(0.01)
        if work_is == "waited for":
            assert WorkResult(work.get_future_result().wait()) == WorkResult.TIMEOUT
        elif work_is == "dropped late":
            del work
        assert error_of(group) == ErrorType.TIMEOUT
        group.abort()
        assert error_of(group) == ErrorType.TIMEOUT
    dist.barrier()
    assert error_of(dist.group.WORLD) == ErrorType.SUCCESS


def test_a_group_reports_a_mismatch(rank) -> None:
    group = dist.new_group()
    work = dist.all_reduce(torch.ones(1 + rank), group=group, async_op=True)
    assert WorkResult(work.get_future_result().wait()) == WorkResult.COMM_ERROR
    assert error_of(group) == ErrorType.COMM_ERROR


def test_a_group_reports_an_abort_on_either_side(rank) -> None:
    group = dist.new_group()
    if rank == 0:
        group.abort()
    else:
        with pytest.raises(dist.DistBackendError, match="towline aborted"):
            dist.recv(torch.zeros(1), 0, group)
    assert error_of(group) == ErrorType.COMM_ERROR


def test_a_receive_that_times_out_leaves_its_group_healthy() -> None:
    with pytest.raises(dist.DistBackendError, match="towline timeout"):
        towline.with_timeout(timedelta(milliseconds=10), dist.recv, torch.zeros(1))
    assert error_of(dist.group.WORLD) == ErrorType.SUCCESS


@can_extend
def test_an_extension_lasts_until_the_next_collective_has_ended(rank, size) -> None:
    group = dist.new_group(timeout=BRIEF)
    group._add_ephemeral_timeout(timedelta(seconds=30))
    group._add_ephemeral_timeout(timedelta(milliseconds=1))
    # A message does not use it up.
    dist.isend(torch.ones(1), rank, group)
    dist.recv(torch.zeros(1), rank, group)
    dist.barrier()
    if rank == 1:
        time.sleep(0.5)
    counts = torch.ones(2, 1)
    works = [dist.all_reduce(each, group=group, async_op=True) for each in counts[: 1 if rank == 1 else 2]]
    if rank == 1:
        time.sleep(0.3)
        works.append(
            towline.with_timeout(timedelta(seconds=30), dist.all_reduce, counts[1], group=group, async_op=True)
        )
    assert all(work.wait() for work in works) and counts.unique().tolist() == [size]
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match=r"towline timeout: (?!the wait)"):
            dist.barrier(group, async_op=True).wait(timedelta(seconds=15))
    dist.barrier()


@can_extend
def test_an_extension_may_be_endless_but_not_negative() -> None:
    group = dist.new_group()
    with pytest.raises(dist.DistBackendError, match="extension of the timeout is negative"):
        group._add_ephemeral_timeout(timedelta(seconds=-1))
    for _ in range(4):
        group._add_ephemeral_timeout(timedelta(days=30_000))
    dist.barrier(group)
