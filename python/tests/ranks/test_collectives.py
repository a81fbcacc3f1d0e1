"""Each rank can make every rank's input, and so works out the right answer by itself."""

import functools
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import ReduceOp

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.float8_e4m3fn, torch.float8_e5m2]
COMPLEX = [torch.complex64, torch.complex128]
DTYPES = [torch.bool, *INTEGERS, *UNSIGNED, *FLOATS, *COMPLEX]
FOLDS: dict[Any, Callable[[Tensor, Tensor], Tensor]] = {
    ReduceOp.SUM: torch.add,
    ReduceOp.AVG: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]


def sample(seed: int, dtype: torch.dtype, *shape: int) -> Tensor:
    """Small whole numbers, whose sums and products are exact in any order."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randint(0, 4, shape, generator=generator)
    return (values + 1j * values.flip(0) if dtype.is_complex else values).to(dtype)


def assert_same(actual: Tensor | list[Tensor], expected: Tensor | list[Tensor]) -> None:
    if isinstance(actual, list):
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
        return
    assert isinstance(expected, Tensor)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.cpu().to(torch.complex128).tolist() == expected.cpu().to(torch.complex128).tolist()


@pytest.mark.parametrize("layout", ["contiguous", "strided", "empty"])
def test_every_dtype_is_moved(rank: int, size: int, device: torch.device, layout: str) -> None:
    columns = 0 if layout == "empty" else 3
    root = size - 1

    def placed(tensor: Tensor) -> Tensor:
        tensor = tensor.to(device, copy=True)
        return tensor.t().contiguous().t() if layout == "strided" else tensor

    for dtype in DTYPES:
        inputs = [sample(each, dtype, 2 * size, columns) for each in range(size)]
        slices = [list(each.split(2)) for each in inputs]
        mine = inputs[rank]
        blank = torch.zeros_like(mine)

        data = placed(blank)
        dist.isend(placed(mine), (rank + 1) % size)
        dist.recv(data, (rank - 1) % size)
        assert_same(data, inputs[rank - 1])

        data = placed(mine)
        dist.broadcast(data, root)
        assert_same(data, inputs[root])

        outputs = [placed(blank) for _ in range(size)]
        dist.all_gather(outputs, placed(mine))
        assert_same(outputs, inputs)

        whole = placed(torch.cat([blank] * size))
        dist.all_gather_into_tensor(whole, placed(mine))
        assert_same(whole, torch.cat(inputs))

        outputs = [placed(blank) for _ in range(size)]
        dist.gather(placed(mine), outputs if rank == root else None, root)
        assert_same(outputs, inputs if rank == root else [blank] * size)

        data = placed(blank)
        dist.scatter(data, [placed(each) for each in inputs] if rank == root else None, root)
        assert_same(data, mine)

        data = placed(blank)
        dist.all_to_all_single(data, placed(mine))
        assert_same(data, torch.cat([each[rank] for each in slices]))

        outputs = [placed(each) for each in blank.split(2)]
        dist.all_to_all(outputs, [placed(each) for each in slices[rank]])
        assert_same(outputs, [each[rank] for each in slices])


def test_every_op_on_every_dtype_is_right_or_refused(rank: int, size: int, device: torch.device) -> None:
    for dtype in DTYPES:
        for op, fold in FOLDS.items():
            inputs = [sample(each, dtype, size, 4) for each in range(size)]
            data = inputs[rank].to(device, copy=True)
            if dtype.is_complex and op not in (ReduceOp.SUM, ReduceOp.AVG):
                with pytest.raises((ValueError, dist.DistBackendError), match=r"(?i)complex"):
                    dist.all_reduce(data, op)
                continue
            if (dtype.is_floating_point and op in BITWISE) or (dtype == torch.bool and op == ReduceOp.AVG):
                with pytest.raises(dist.DistBackendError, match=r"the op \w+ has no meaning for \w+"):
                    dist.all_reduce(data, op)
                continue

            wide = torch.complex128 if dtype.is_complex else torch.float64 if dtype.is_floating_point else torch.int64
            expected = functools.reduce(fold, [each.to(wide) for each in inputs])
            expected = (expected / size if op == ReduceOp.AVG else expected).to(dtype)

            def check(actual: Tensor, right: Tensor, op: Any = op, wide: torch.dtype = wide) -> None:
                if op == ReduceOp.AVG and wide != torch.int64:
                    torch.testing.assert_close(actual.cpu().to(wide), right.to(wide), rtol=0.01, atol=0)
                else:
                    assert_same(actual, right)

            own = data.clone()
            dist.reduce(own, 1, op)
            check(own, expected if rank == 1 else inputs[rank])
            part = torch.empty_like(data[:1])
            dist.reduce_scatter_tensor(part, data, op)
            check(part[0], expected[rank])
            part = torch.empty_like(data[0])
            dist.reduce_scatter(part, list(data), op)
            check(part, expected[rank])
            dist.all_reduce(data, op)
            check(data, expected)


def test_types_that_torch_cannot_copy_are_moved_but_not_reduced(rank: int, device: torch.device) -> None:
    raw = torch.full((2, 3), rank + 1, dtype=torch.uint8, device=device)
    dist.broadcast(raw.view(torch.bits8).t(), 0)
    assert raw.tolist() == [[1] * 3] * 2
    with pytest.raises(dist.DistBackendError, match="Bits8 can be moved, but not reduced"):
        dist.all_reduce(raw.view(torch.bits8))


def test_premul_sum_scales_each_input_once(rank: int, size: int, device: torch.device) -> None:
    total = sum(range(1, size + 1))
    for factor in (0.5, torch.tensor([0.5]), torch.tensor([0.5], device=device)):
        op = dist._make_nccl_premul_sum(factor)
        data = torch.full((size,), rank + 1.0, device=device)
        part = data.new_empty(1)
        dist.reduce_scatter_tensor(part, data, op)
        assert part.item() == total / 2
        assert data.tolist() == [rank + 1] * size
        dist.all_reduce(data, op)
        assert data.tolist() == [total / 2] * size


def test_a_column_is_broadcast_into_and_its_neighbours_stay(rank: int, device: torch.device) -> None:
    matrix = torch.full((4, 3), float(rank), device=device)
    dist.broadcast(matrix[:, 1], 1)
    assert matrix.tolist() == [[rank, 1, rank]] * 4


def test_ranks_may_lay_one_tensor_out_differently(rank: int, size: int, device: torch.device) -> None:
    values = torch.arange(60_000.0, device=device).view(200, 300)
    data = values.t().contiguous().t() if rank == 0 else values.clone()
    dist.all_reduce(data)
    assert torch.equal(data, values * size)


def test_autograd_and_inference_tensors_are_written(size: int, device: torch.device) -> None:
    parameter = torch.nn.Parameter(torch.ones(2, 3, device=device).t())
    with torch.no_grad():
        dist.all_reduce(parameter)
    with torch.inference_mode():
        frozen = torch.ones(2, 3, device=device).t()
        work = dist.all_reduce(frozen, async_op=True)
    work.wait()
    assert parameter.tolist() == frozen.tolist() == [[size] * 2] * 3


def test_slices_may_differ_in_size(rank: int, size: int, device: torch.device) -> None:
    def ones(count: int, value: int) -> Tensor:
        return torch.full((count, 2), value + 1j, device=device)

    outputs = [ones(each, -1) for each in range(size)]
    dist.all_gather(outputs, ones(rank, rank))
    assert_same(outputs, [ones(each, each) for each in range(size)])

    output = ones(rank, -1)
    dist.reduce_scatter(output, [ones(each, each) for each in range(size)])
    assert_same(output, ones(rank, rank) * size)

    output = ones(rank * size, -1)
    dist.all_to_all_single(output, ones(sum(range(size)), rank), [rank] * size, list(range(size)))
    assert_same(output, torch.cat([ones(rank, each) for each in range(size)]))


def test_input_and_output_may_share_memory(rank: int, size: int, device: torch.device) -> None:
    whole = torch.full((size,), float(rank), device=device)
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1])
    assert whole.tolist() == list(range(size))
    dist.all_to_all_single(whole, whole)
    assert whole.tolist() == [rank] * size
    dist.reduce_scatter_tensor(whole[rank : rank + 1], whole)
    assert whole[rank].item() == sum(range(size))


@pytest.mark.parametrize("start", [0, 1], ids=["the front", "across two slices"])
def test_the_smaller_tensor_may_lie_anywhere_in_the_larger(rank, size, device, start) -> None:
    whole = torch.empty(2 * size, device=device)
    part = whole[start : start + 2]
    gathered = [each for each in range(size) for _ in range(2)]

    dist.all_gather_into_tensor(whole, part.fill_(rank))
    assert whole.tolist() == gathered
    dist.reduce_scatter_tensor(part, whole)
    assert whole.tolist() == [*gathered[:start], rank * size, rank * size, *gathered[start + 2 :]]
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(whole, part.fill_(rank))
    assert whole.tolist() == gathered
    if hasattr(dist, "gather_single"):
        dist.gather_single(part.fill_(rank), whole if rank == 1 else None, 1)
        assert rank != 1 or whole.tolist() == gathered


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_coalesced_forms(rank: int, size: int, device: torch.device) -> None:
    tensors = [torch.full((count,), rank + 1.0, device=device) for count in (1, 50_000)]
    outputs = [[torch.empty_like(each) for each in tensors] for _ in range(size)]
    dist.all_gather_coalesced(outputs, tensors)
    assert [[each.unique().item() for each in row] for row in outputs] == [[each + 1] * 2 for each in range(size)]
    dist.all_reduce_coalesced(tensors, ReduceOp.MAX)
    assert [each.unique().item() for each in tensors] == [size] * 2

    wholes = [each.new_empty(len(each) * size) for each in tensors]
    with dist._coalescing_manager():
        for whole, each in zip(wholes, tensors, strict=True):
            dist.all_gather_into_tensor(whole, each)
    with dist._coalescing_manager():
        for whole, each in zip(wholes, tensors, strict=True):
            dist.reduce_scatter_tensor(each, whole)
    assert [each.unique().item() for each in tensors] == [size * size] * 2


def test_gather_into_one_tensor(rank: int, size: int, device: torch.device) -> None:
    gather = getattr(dist, "gather_single", None) or pytest.skip("this torch has no gather_single")
    whole = torch.zeros(size, device=device)
    gather(torch.tensor([rank + 1.0], device=device), whole if rank == 1 else None, 1)
    assert whole.tolist() == (list(range(1, size + 1)) if rank == 1 else [0] * size)


def test_sparse_tensors_are_summed(rank: int, size: int, device: torch.device) -> None:
    inputs = [sample(each, torch.float32, 6, 2) * each for each in range(size)]
    for sparse_dim, op, divisor in ((1, ReduceOp.SUM, 1), (2, ReduceOp.AVG, size)):
        data = inputs[rank].to_sparse(sparse_dim).to(device)
        dist.all_reduce(data, op)
        torch.testing.assert_close(data.to_dense().cpu(), torch.stack(inputs).sum(0) / divisor)


@pytest.mark.parametrize(
    ("dtype", "op", "entries", "expected"),
    [
        (torch.float16, ReduceOp.SUM, [[49152], [49152], [-49152]], 49152),
        (torch.float16, ReduceOp.SUM, [[49152, 49152], [-49152, -49152], [1]], 1),
        (torch.float16, ReduceOp.AVG, [[49152], [49152], [49152]], 49152),
        (torch.bfloat16, ReduceOp.SUM, [[256], [1], [1]], 258),
    ],
    ids=["across ranks", "repeated index", "mean", "small terms"],
)
def test_a_sparse_sum_is_rounded_only_at_its_end(rank, device, dtype, op, entries, expected) -> None:
    values = torch.tensor(entries[rank], dtype=dtype)
    data = torch.sparse_coo_tensor([[0] * len(values)], values, (1,), check_invariants=True).to(device)
    dist.all_reduce(data, op)
    assert data.dtype == dtype and data.cpu().to_dense().item() == expected


def test_a_scaled_float16_term_may_exceed_its_type(rank, size, device) -> None:
    double = dist._make_nccl_premul_sum(2.0)
    data = torch.full((size,), [49152, -49152, 1][rank], dtype=torch.float16, device=device)
    part = data.new_empty(1)
    dist.reduce_scatter_tensor(part, data, double)
    dist.all_reduce(data, double)
    assert part.tolist() + data.tolist() == [2] * (size + 1)


def test_object_collectives(rank: int, size: int, device: torch.device) -> None:
    first = torch.device(device.type, 0)  # A pickled tensor keeps its GPU, so all ranks use one.
    objects = [{"rank": torch.tensor(each, device=first), "text": "é" * 5000 * each} for each in range(size)]
    gathered: list[Any] = [None] * size
    dist.all_gather_object(gathered, objects[rank])
    assert gathered == objects

    gathered = [None] * size
    dist.gather_object(objects[rank], gathered if rank == 0 else None)
    assert gathered == (objects if rank == 0 else [None] * size)

    one: list[Any] = [objects[rank]]
    dist.broadcast_object_list(one, 1, device=device)
    assert one == [objects[1]]
    dist.scatter_object_list(one, objects if rank == 0 else None)
    assert one == [objects[rank]]

    if rank == 1:
        dist.send_object_list(one, 0, device=device)
    elif rank == 0:
        assert dist.recv_object_list(one, 1, device=device) == 1
        assert one == [objects[1]]


def test_empty_and_strided_tensors_are_reduced(rank: int, size: int, device: torch.device) -> None:
    for rows in (0, 3):
        memory = torch.ones(rows * size, 4, device=device)
        dist.all_reduce(memory[:, 0])
        dist.reduce(memory[:, 1], 0)
        part = torch.zeros(rows, 2, device=device)
        dist.reduce_scatter_tensor(part[:, 1], memory[:, 2])
        assert memory.tolist() == [[size, size if rank == 0 else 1, 1, 1]] * rows * size
        assert part.tolist() == [[0, size]] * rows


def test_a_barrier_ends_the_collectives_before_it(size: int, device: torch.device) -> None:
    data = torch.ones(1000, 1000, device=device).t()
    dist.all_reduce(data, async_op=True)
    dist.barrier()
    assert data.min().item() == size


def test_the_profiler_sees_operations() -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(torch.ones(4))
    assert "towline:all_reduce" in {event.name for event in profile.events() or []}


def test_tensors_beyond_two_gibibytes(rank: int, device: torch.device) -> None:
    with open("/proc/meminfo") as lines:
        free_kib = torch.tensor(next(int(line.split()[1]) for line in lines if line.startswith("MemAvailable")))
    dist.all_reduce(free_kib, ReduceOp.MIN)
    if free_kib < 10 << 20:
        pytest.skip("needs 10 GiB of free memory")
    pair: Any = dist.new_group([0, 1])
    if rank > 1:
        return
    data = torch.empty(2**31 + 5, dtype=torch.uint8, device=device)
    places = [0, 2**31 - 1, 2**31, -1]
    data[places] = torch.tensor([1, 2, 3, 4], dtype=torch.uint8, device=device) * (1 - rank)
    dist.recv(data, 0) if rank == 1 else dist.send(data, 1)
    dist.all_reduce(data, group=pair)
    data[places] += rank
    dist.broadcast(data, 1, group=pair)
    assert data[places].tolist() == [3, 5, 7, 9]
