"""CUDA tensors are ordered after the caller's current stream. The other files cover their values."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

import towline

pytestmark = pytest.mark.gpu
SLOW_CYCLES = 300_000_000
SERIALISED = "1" in (os.environ.get("CUDA_DEVICE_MAX_CONNECTIONS"), os.environ.get("CUDA_LAUNCH_BLOCKING"))


@pytest.fixture(autouse=True)
def warm_up(gpu: torch.device) -> None:
    """A GPU's first use may wait for the whole device, which would hide a missing wait."""
    dist.all_reduce(torch.ones(1, device=gpu))


@pytest.mark.parametrize("step", [1, 2])
def test_a_send_waits_for_the_stream_that_fills_it(rank: int, size: int, gpu: torch.device, step: int) -> None:
    sent, received = (torch.zeros(step << 20, device=gpu)[::step] for _ in range(2))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        sent.fill_(7)
        dist.isend(sent, (rank + 1) % size)
    dist.recv(received, (rank - 1) % size)
    assert received.unique().tolist() == [7]


@pytest.mark.parametrize("step", [1, 2])
def test_received_data_survives_an_earlier_slow_fill(rank: int, size: int, gpu: torch.device, step: int) -> None:
    sent, received = (torch.ones(step << 20, device=gpu)[::step] for _ in range(2))
    torch.cuda.synchronize()
    dist.isend(sent, (rank + 1) % size)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        received.zero_()
        dist.recv(received, (rank - 1) % size)
    torch.cuda.synchronize()
    assert received.unique().tolist() == [1]


def test_a_gated_send_keeps_its_place(rank: int, size: int, gpu: torch.device) -> None:
    first, second, received = (torch.full((1,), value, device=gpu) for value in (1.0, 2.0, 0.0))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW_CYCLES)
        dist.isend(first, (rank + 1) % size)
    dist.isend(second, (rank + 1) % size)
    for expected in (1, 2):
        dist.recv(received, (rank - 1) % size)
        assert received.item() == expected


def test_unrelated_cuda_calls_go_on_beside_collectives(rank: int, size: int, gpu: torch.device) -> None:
    wholes = [torch.empty(size, device=gpu) for _ in range(2)]
    own = torch.full((1,), float(rank), device=gpu)
    if rank != 0:
        dist.recv(torch.zeros(1), 0)
    works: list[Any] = [dist.all_gather_into_tensor(whole, own, async_op=True) for whole in wholes]
    torch.cuda.synchronize()
    for other in range(1, size) if rank == 0 else ():
        dist.send(torch.zeros(1), other)
    assert all(work.wait() for work in works)
    assert [whole.tolist() for whole in wholes] == [list(range(size))] * 2


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("side", [False, True], ids=["default stream", "side stream"])
def test_a_result_is_visible_to_every_stream(size: int, gpu: torch.device, step: int, side: bool) -> None:
    data = torch.zeros(step << 20, device=gpu)[::step]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if side else None):
        torch.cuda._sleep(SLOW_CYCLES)
        data.fill_(1)
        work = dist.all_reduce(data, async_op=True)
    work.wait()
    with torch.cuda.stream(torch.cuda.Stream()):
        assert data.unique().tolist() == [size]


@pytest.mark.parametrize("step", [1, 2])
def test_a_blocked_stream_sees_the_result(rank: int, size: int, gpu: torch.device, step: int) -> None:
    data = torch.ones(step << 18, device=gpu)[::step]
    torch.cuda.synchronize()
    time.sleep(0.1 * rank)
    work = dist.all_reduce(data, async_op=True)
    with torch.cuda.stream(torch.cuda.Stream()):
        work.block_current_stream()
        assert (data * 2).unique().tolist() == [2 * size]


def test_a_blocked_stream_does_not_run_on_after_a_failure(rank: int, gpu: torch.device) -> None:
    work = dist.all_reduce(torch.ones(1 + rank, device=gpu), group=towline.channel("blocked"), async_op=True)
    with pytest.raises(dist.DistBackendError, match="towline mismatch"):
        work.block_current_stream()


def test_a_future_carries_the_kernels_of_its_callbacks(size: int, gpu: torch.device) -> None:
    def double_slowly(done: Any) -> Any:
        torch.cuda._sleep(SLOW_CYCLES)
        return done.value()[0].mul_(2)

    data = torch.ones(1 << 20, device=gpu)
    doubled = dist.all_reduce(data, async_op=True).get_future().then(double_slowly)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert doubled.wait().unique().tolist() == [2 * size]


@pytest.mark.skipif(SERIALISED, reason="every kernel holds up what comes after it")
def test_a_timeout_names_the_rank_that_waits_for_its_gpu(rank: int, gpu: torch.device) -> None:
    group: Any = dist.new_group(timeout=timedelta(milliseconds=300))
    data = torch.ones(1, device=gpu)
    dist.barrier()
    if rank == 1:
        torch.cuda._sleep(10 * SLOW_CYCLES)
    with pytest.raises(dist.DistBackendError, match=r"(?s)towline timeout: .*rank 1.*waits for its GPU"):
        dist.all_reduce(data, group=group)
    torch.cuda.synchronize()


@pytest.mark.skipif(SERIALISED, reason="every kernel holds up what comes after it")
def test_a_transfer_waits_for_no_kernel_that_came_after_it(rank: int, gpu: torch.device) -> None:
    data = torch.full((1 << 18,), float(rank), device=gpu)
    if rank == 0:
        torch.cuda._sleep(2 * SLOW_CYCLES)
        work: Any = dist.isend(data, 1)
        assert not torch.cuda.current_stream().query()
        torch.cuda._sleep(8 * SLOW_CYCLES)
        work.wait()
        assert not torch.cuda.current_stream().query()
        torch.cuda.synchronize()
    elif rank == 1:
        received = torch.ones(1 << 18)
        dist.recv(received, 0)
        assert not received.any()
    dist.barrier()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_graph_capture_is_refused(size: int, gpu: torch.device) -> None:
    data = torch.ones(1, device=gpu)
    dist.all_reduce(data)
    graph = torch.cuda.CUDAGraph(keep_graph=True)
    with torch.cuda.graph(graph), pytest.raises(dist.DistBackendError, match="captur"):
        dist.all_reduce(data)
    dist.all_reduce(data)
    assert data.item() == size * size


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_an_operation_may_end_during_a_graph_capture(rank: int, size: int, gpu: torch.device) -> None:
    data = torch.ones(3, 2, device=gpu).t()
    dist.all_reduce(data)
    work: Any = dist.irecv(data, (rank - 1) % size)
    with torch.cuda.graph(torch.cuda.CUDAGraph(keep_graph=True)):
        dist.barrier()
        dist.send(torch.full((6,), 7.0), (rank + 1) % size)
        while not work.is_completed():
            time.sleep(0.001)
    assert work.wait() and data.unique().tolist() == [7]


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_sparse_sum_may_end_while_its_stream_captures(rank: int, size: int, gpu: torch.device) -> None:
    data, stream = torch.eye(3).to_sparse().to(gpu), torch.cuda.Stream()
    torch.cuda.synchronize()
    if rank != 0:
        dist.recv(torch.zeros(1), 0)
    with torch.cuda.stream(stream):
        work: Any = dist.all_reduce(data, async_op=True)
    if rank == 0:
        with torch.cuda.graph(torch.cuda.CUDAGraph(keep_graph=True), stream=stream):
            for other in range(1, size):
                dist.send(torch.zeros(1), other)
            work.wait()
    assert work.wait() and torch.equal(data.cpu().to_dense(), size * torch.eye(3))


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
@pytest.mark.parametrize("priority", [0, -100], ids=["low", "high"])
def test_staging_copies_keep_off_the_streams_of_torchs_pool(rank, size, gpu, priority) -> None:
    data = torch.ones(3, 2, device=gpu).t()
    dist.all_reduce(data)
    work = dist.irecv(data, (rank - 1) % size)
    # The pool hands out its streams by turns, so after a whole round the next to ask gets the first of these.
    pool = [torch.cuda.Stream(priority=priority) for _ in range(32)]
    with torch.cuda.graph(torch.cuda.CUDAGraph(keep_graph=True), stream=pool[0]):
        dist.barrier()
        dist.send(torch.full((6,), 7.0), (rank + 1) % size)
        work.wait()
    assert data.unique().tolist() == [7]


def test_one_call_cannot_mix_devices(size: int, gpu: torch.device) -> None:
    with pytest.raises(dist.DistBackendError, match="tensors on both"):
        dist.all_gather_into_tensor(torch.empty(size), torch.ones(1, device=gpu))


def test_a_new_thread_makes_no_context_on_another_gpu(size: int, gpu: torch.device) -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    data = torch.ones(3, 2, device=gpu).t()
    with ThreadPoolExecutor() as threads:
        threads.submit(dist.all_reduce, data, group=towline.channel("new thread")).result()
    assert data.unique().tolist() == [size]
    assert [each for each in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(each)] == [gpu.index]


@pytest.mark.parametrize("step", [1, 2])
def test_a_tensor_follows_the_stream_of_its_own_gpu(size: int, gpu: torch.device, step: int) -> None:
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    other = torch.device("cuda", (gpu.index + 1) % torch.cuda.device_count())
    data = torch.zeros(step << 18, device=other)[::step]
    dist.all_reduce(data)
    torch.cuda.synchronize(other)
    for stream in (torch.cuda.default_stream(other), torch.cuda.Stream(other)):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SLOW_CYCLES)
            data.fill_(1)
            with torch.cuda.device(gpu):
                dist.all_reduce(data, async_op=True).get_future().wait()
                assert torch.cuda.current_device() == gpu.index
        assert data.unique().tolist() == [size]
