"""A mistake gives an error that names it. A failed collective fails its group, so these use channels of their own."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

import towline

Call = Callable[[bool, Any], object]
DISAGREEMENTS: dict[str, tuple[Call, str, str]] = {
    "count": (lambda odd, group: dist.all_reduce(torch.ones(4 + odd), group=group), "4 x float32", "5 x float32"),
    "dtype": (
        lambda odd, group: dist.all_reduce(torch.ones(4, dtype=torch.int32 if odd else None), group=group),
        "float32",
        "int32",
    ),
    "float8": (
        lambda odd, group: group.broadcast(torch.ones(4).to(torch.float8_e5m2 if odd else torch.uint8), 0).wait(),
        "Float8_e5m2",
        "uint8",
    ),
    "op": (
        lambda odd, group: dist.all_reduce(torch.ones(4), dist.ReduceOp.MAX if odd else dist.ReduceOp.SUM, group),
        "sum",
        "max",
    ),
    "root": (lambda odd, group: dist.broadcast(torch.ones(4), int(odd), group), "root 0", "root 1"),
    "kind": (
        lambda odd, group: dist.barrier(group) if odd else dist.all_reduce(torch.ones(4), group=group),
        "barrier",
        "all_reduce",
    ),
    "sparse": (lambda odd, group: dist.all_reduce(torch.ones(4 + odd).to_sparse(), group=group), "[4]", "[5]"),
}


@pytest.mark.parametrize("about", DISAGREEMENTS)
def test_ranks_that_disagree_see_both_calls(rank: int, about: str) -> None:
    call, one, other = DISAGREEMENTS[about]
    with pytest.raises(dist.DistBackendError, match="towline mismatch") as caught:
        call(rank == 1, towline.channel(about))
    assert one in str(caught.value) and other in str(caught.value)
    dist.barrier()


def test_a_skipped_collective_times_out_and_names_the_rank(rank: int, size: int) -> None:
    group: Any = dist.new_group(timeout=timedelta(seconds=1.5))
    dist.barrier()
    if rank != 1:
        whole = torch.empty(size)
        works: list[Any] = [
            dist.all_gather_into_tensor(each, torch.ones(1), group, True) for each in (whole, whole.clone())
        ]
        with pytest.raises(dist.DistBackendError, match=r"(?s)towline timeout: .*all_gather.*rank 1 never submitted"):
            works[0].get_future().wait()
        with pytest.raises(dist.DistBackendError, match="rank 1 never submitted"):
            works[1].wait()
    dist.barrier()


def test_a_channel_has_the_timeout_of_its_group(rank: int) -> None:
    group: Any = dist.new_group(timeout=timedelta(milliseconds=200))
    if rank == 0:
        with pytest.raises(dist.DistBackendError, match="towline timeout"):
            dist.barrier(towline.channel("alone", group))
    dist.barrier()


@pytest.mark.skipif(torch.__version__ < "2.14", reason="older versions allow monitored_barrier on Gloo alone")
def test_a_monitored_barrier_names_the_missing_rank(rank: int) -> None:
    group = towline.channel("monitored")
    dist.monitored_barrier(group)
    if rank != 1:
        with pytest.raises(dist.DistBackendError, match="rank 1 never submitted"):
            dist.monitored_barrier(group, timedelta(seconds=1.5))
    dist.barrier()


@pytest.mark.parametrize("count", [16, 1 << 24])
@pytest.mark.parametrize("excess", [1, -1])
def test_a_message_must_fit_its_tensor_exactly(rank: int, device: torch.device, count: int, excess: int) -> None:
    if rank == 0:
        dist.send(torch.ones(count + excess, dtype=torch.uint8, device=device), 1)
        dist.send(torch.ones(count, dtype=torch.uint8, device=device), 1)
    elif rank == 1:
        memory = torch.zeros(count + 2, dtype=torch.uint8, device=device)
        with pytest.raises(dist.DistBackendError, match="truncated" if excess > 0 else "mismatch") as caught:
            dist.recv(memory[1:-1], 0)
        assert str(count) in str(caught.value) and str(count + excess) in str(caught.value)
        dist.recv(memory[1:-1], 0)
        assert (int(memory[0]), int(memory[1:-1].min()), int(memory[-1])) == (0, 1, 0)


@pytest.mark.parametrize(("sent", "received"), [("float64", "float32"), ("bfloat16", "float16"), ("int32", "float32")])
def test_a_message_of_another_dtype_is_refused_by_name(rank, size, sent, received) -> None:
    raw = torch.zeros(8, dtype=torch.uint8)
    dist.isend(raw.view(getattr(torch, sent)), (rank + 1) % size)
    with pytest.raises(dist.DistBackendError, match="towline mismatch") as caught:
        dist.recv(raw.clone().view(getattr(torch, received)), (rank - 1) % size)
    assert f" {sent}" in str(caught.value) and f" {received}" in str(caught.value)


@pytest.mark.parametrize(
    ("sent", "received"),
    [
        (torch.uint8, torch.float32),
        (torch.bfloat16, torch.uint8),
        (torch.int32, torch.uint32),
        (torch.cfloat, torch.float),
    ],
)
def test_bytes_signs_and_complex_pairs_are_no_mismatch(rank, size, sent, received) -> None:
    raw, arrived = torch.arange(8, dtype=torch.uint8), torch.zeros(8, dtype=torch.uint8)
    dist.isend(raw.view(sent), (rank + 1) % size)
    dist.recv(arrived.view(received), (rank - 1) % size)
    assert torch.equal(arrived, raw)


def test_bad_arguments_are_refused_and_harm_nothing(rank: int, size: int) -> None:
    group: Any = dist.group.WORLD
    one = torch.ones(1)
    refusals: dict[str, Callable[[], object]] = {
        "tag -1 is negative": lambda: dist.irecv(one, tag=-1),
        "source rank -1 is negative": lambda: group.recv([one], -1, 0),
        "is not among its ranks": lambda: group.send([one], size, 0),
        "root 99 is not among": lambda: group.broadcast(one, 99),
        "expanded tensor": lambda: dist.all_reduce(one.expand(3)),
        "all_reduce: each rank must give one tensor, not 2": lambda: group.allreduce([one, one]),
        "both Float and Double": lambda: group._allgather_base(torch.ones(size).double(), one),
        "has 99 elements, but needs": lambda: group._allgather_base(torch.ones(99), one),
        f"1 tensors, for {size} ranks": lambda: group.allgather([[one]], [one]),
        "rows do not divide": lambda: dist.all_to_all_single(torch.ones(size + 1), torch.ones(size + 1)),
        "do not divide 1 rows": lambda: dist.all_to_all_single(one, one.clone(), [1] * size, [1] * size),
        "only with SUM and AVG": lambda: dist.all_reduce(one.to_sparse(), dist.ReduceOp.MAX),
        "the limit is 1024": lambda: towline.channel("x" * 2000),
    }
    for text, call in refusals.items():
        with pytest.raises(dist.DistBackendError, match=text):
            call()
    dist.all_reduce(one)
    assert one.item() == size
