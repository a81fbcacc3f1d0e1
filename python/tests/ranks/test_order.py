"""A group's calls see each other's results with no wait in between, whether or not their tensors are staged."""

import itertools
import random
from contextlib import contextmanager
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import towline

LAYOUTS = ["contiguous", "strided"]


def filled(layout, count, value, device):
    step = 2 if layout == "strided" else 1
    return torch.full((count * step,), float(value), device=device)[::step]


@contextmanager
def rank_0_first():
    """The others start once rank 0 has made all its calls, so none of those has ended when the next is made."""
    if dist.get_rank() != 0:
        dist.barrier(towline.channel("turns"))
    yield
    if dist.get_rank() == 0:
        dist.barrier(towline.channel("turns"))


def test_sums_of_one_strided_tensor_build_on_each_other(size, device) -> None:
    data = filled("strided", 4, 1, device)
    with rank_0_first():
        works = [dist.all_reduce(data, async_op=True) for _ in range(3)]
    assert all(work.wait() for work in works)
    assert data.tolist() == [size**3] * 4


def writers(data, size):
    """Calls that leave `size` in all of `data`, which holds ones."""

    def source(count):
        return data.new_full((count,), size)

    count = len(data)
    halve = dist._make_nccl_premul_sum(0.5)
    return {
        "all_reduce": lambda: dist.all_reduce(data, async_op=True),
        "all_gather": lambda: dist.all_gather(list(data.split(1)), source(1), async_op=True),
        "all_gather_into_tensor": lambda: dist.all_gather_into_tensor(data, source(1), async_op=True),
        "all_to_all": lambda: dist.all_to_all(list(data.split(1)), list(source(count).split(1)), async_op=True),
        "reduce_scatter": lambda: dist.reduce_scatter_tensor(
            data, data.new_full((count * size,), 2), halve, async_op=True
        ),
    }


def readers(data, out, rank, size):
    """Calls that compute `out` from `data`, each with the factor between the two."""
    double = dist._make_nccl_premul_sum(2.0)

    def pass_on():
        dist.isend(data, (rank + 1) % size)
        return dist.irecv(out, (rank - 1) % size)

    def scale_in_place():
        dist.all_reduce(data, double, async_op=True)
        return dist.all_to_all_single(out, data, async_op=True)

    def uneven_sums():
        lists = [data[: 1 + (each == 0)] for each in range(size)]
        share = torch.zeros_like(lists[rank])
        dist.reduce_scatter(share, lists, async_op=True)
        return dist.all_gather_into_tensor(out, share[:1], async_op=True)

    return {
        "reduce_scatter": (lambda: dist.reduce_scatter(out, [data] * size, async_op=True), size),
        "uneven reduce_scatter": (uneven_sums, size),
        "all_gather": (lambda: dist.all_gather_into_tensor(out, data[:1], async_op=True), 1),
        "all_to_all": (lambda: dist.all_to_all(list(out.split(1)), list(data.split(1)), async_op=True), 1),
        "all_to_all_single": (lambda: dist.all_to_all_single(out, data, async_op=True), 1),
        "scatter": (lambda: dist.scatter(out, [data] * size if rank == 0 else None, 0, async_op=True), 1),
        "premul_sum": (scale_in_place, 2 * size),
        "send": (pass_on, 1),
    }


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_call_reads_what_an_earlier_collective_wrote(rank, size, device, layout) -> None:
    data, out = filled(layout, size, 1, device), torch.zeros(size, device=device)
    pairs = itertools.product(writers(data, size).items(), readers(data, out, rank, size).items())
    wrong = []
    for (writer, write), (reader, (read, factor)) in pairs:
        data.fill_(1)
        out.zero_()
        with rank_0_first():
            write()
            work = read()
        work.wait()
        if out.tolist() != [size * factor] * size:
            wrong.append(f"{writer}, then {reader}")
        # A send may still be reading.
        dist.all_reduce(data)
    assert not wrong


@pytest.mark.parametrize("second", LAYOUTS)
@pytest.mark.parametrize("first", LAYOUTS)
def test_the_later_of_two_writes_stays(rank, size, device, first, second) -> None:
    memory = torch.ones(1 << 16, device=device)
    views = {"contiguous": memory, "strided": memory.view(256, 256).t()}
    with rank_0_first():
        summed = dist.all_reduce(views[first], async_op=True)
        received = dist.irecv(views[second], rank)
        dist.isend(torch.full((1 << 16,), -1.0), rank)
    assert summed.wait() and received.wait()
    assert memory.unique().tolist() == [-1]


def test_a_write_waits_for_a_copy_that_has_yet_to_read(rank, size, device) -> None:
    data, out = torch.ones(size, device=device), torch.zeros(size, device=device)
    with rank_0_first():
        dist.all_reduce(data, async_op=True)
        read = dist.reduce_scatter(out, [data] * size, async_op=True)
        written = dist.all_gather_into_tensor(data, data.new_zeros(1), async_op=True)
    assert read.wait() and written.wait()
    assert (out.tolist(), data.tolist()) == ([size * size] * size, [0] * size)


@pytest.mark.parametrize("summed", LAYOUTS)
@pytest.mark.parametrize("received", LAYOUTS)
def test_a_sum_includes_the_message_before_it(rank, size, device, received, summed) -> None:
    memory = torch.zeros(2, 2, device=device)
    views = {"contiguous": memory, "strided": memory.t()}
    dist.irecv(views[received], (rank - 1) % size)
    work = dist.all_reduce(views[summed], async_op=True)
    dist.barrier(towline.channel("turns"))
    dist.send(torch.ones(4), (rank + 1) % size)
    work.wait()
    assert memory.unique().tolist() == [size]


def test_converted_and_sparse_sums_build_on_each_other(size, device) -> None:
    small = torch.ones(2, device=device).to(torch.float8_e4m3fn)
    sparse = torch.eye(2).to_sparse().to(device)
    with rank_0_first():
        works = [dist.all_reduce(each, async_op=True) for each in (small, sparse, sparse, small)]
    assert all(work.wait() for work in works)
    assert small.float().tolist() == [size * size] * 2
    assert torch.equal(sparse.cpu().to_dense(), size * size * torch.eye(2))


def test_a_factor_may_come_from_an_earlier_sum(size, device) -> None:
    factor, data = torch.ones(1, device=device), torch.ones(2, device=device)
    scaled = dist._make_nccl_premul_sum(factor)
    with rank_0_first():
        dist.all_reduce(factor, async_op=True)
        work = dist.all_reduce(data, scaled, async_op=True)
    work.wait()
    assert data.tolist() == [size * size] * 2


def test_a_blocking_collective_ends_the_ones_before_it(rank, size, device) -> None:
    for _ in range(3):
        parts = [torch.zeros(1 << 19, device=device) for _ in range(size)]
        sparse = torch.ones(1 << 12).to_sparse().to(device)
        works = [dist.all_gather(parts, torch.full_like(parts[0], rank + 1), async_op=True)]
        works.append(dist.all_reduce(sparse, async_op=True))
        dist.all_reduce(torch.ones(1))
        assert all(work.is_completed() for work in works)
        assert [part[-1].item() for part in parts] == list(range(1, size + 1))
        assert sparse._values()[-1].item() == size


def test_views_wait_for_each_other_exactly_if_they_share_an_element(rank) -> None:
    alone = dist.new_subgroups(1)[0]
    chance = random.Random(rank)
    memory, places = torch.zeros(4, 6, 5), torch.arange(120).view(4, 6, 5)

    def views():
        starts = [chance.randrange(length - 1) for length in memory.shape]
        index = tuple(slice(start, start + chance.randint(2, 5), chance.randint(1, 3)) for start in starts)
        order = chance.sample(range(3), 3)
        return memory[index].permute(order), set(places[index].flatten().tolist())

    outcomes = set()
    for _ in range(150):
        (received, first), (summed, second) = views(), views()
        if received.is_contiguous() and summed.is_contiguous():
            continue
        listener = dist.irecv(received, group=alone)
        work = dist.all_reduce(summed, group=alone, async_op=True)
        assert any(each.state == "gated" for each in towline.pending()) == bool(first & second)
        outcomes.add(bool(first & second))
        alone.send([torch.zeros(received.shape)], 0, 0)
        assert listener.wait() and work.wait()
    assert outcomes == {False, True}


def test_a_long_chain_holds_its_order(size) -> None:
    data = torch.ones(2, 2, dtype=torch.int64).t()
    with rank_0_first():
        works = [dist.all_reduce(data, async_op=True) for _ in range(300)]
    works[-1].wait()
    assert [each % 2**64 for each in data.flatten().tolist()] == [size**300 % 2**64] * 4


def test_a_chain_that_times_out_ends_all_its_calls(rank, device) -> None:
    group = dist.new_group(timeout=timedelta(milliseconds=100))
    if rank == 0:
        data = filled("strided", 2, 1, device)
        works = [dist.irecv(data, group=group)]
        works += [dist.all_reduce(data, group=group, async_op=True) for _ in range(2)]
        with pytest.raises(dist.DistBackendError, match="towline timeout"):
            works[-1].wait()
        assert all(work.is_completed() for work in works)
    dist.barrier()


def test_a_receive_that_waits_for_a_copy_can_be_cancelled(rank, size, device) -> None:
    data = filled("strided", 2, 1, device)
    with rank_0_first():
        summed = dist.all_reduce(data, async_op=True)
        received = dist.irecv(data)
        assert towline.cancel(received)
    with pytest.raises(dist.DistBackendError, match="towline cancelled"):
        received.wait()
    assert summed.is_completed() and data.tolist() == [size] * 2


def test_a_chain_finishes_in_a_destroyed_group(size, device) -> None:
    group = dist.new_group()
    dense, sparse = filled("strided", 2, 1, device), torch.ones(2).to_sparse()
    with rank_0_first():
        works = [dist.all_reduce(each, group=group, async_op=True) for each in (dense, sparse) * 2]
        dist.destroy_process_group(group)
    works[-1].wait()
    assert dense.tolist() == sparse.to_dense().tolist() == [size * size] * 2


@pytest.mark.gpu
def test_a_late_copy_waits_for_the_stream_of_its_call(rank, size, gpu) -> None:
    # A stream that shares a hardware queue with the backend's would hide a missing wait.
    for stream in [torch.cuda.Stream() for _ in range(3)]:
        summed, slow, out = (torch.ones(1, device=gpu) for _ in range(3))
        torch.cuda.synchronize()
        with rank_0_first():
            dist.all_reduce(summed, async_op=True)
            with torch.cuda.stream(stream):
                torch.cuda._sleep(100_000_000)
                slow.fill_(7)
                work = dist.reduce_scatter(out, [slow] * (size - 1) + [summed], async_op=True)
        work.wait()
        assert out.item() == (size * size if rank == size - 1 else 7 * size)
