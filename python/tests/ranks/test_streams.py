"""CUDA tensors are ordered after the caller's current stream. The other files cover their values."""

from typing import Any

import pytest
import torch
import torch.distributed as dist

SLOW_CYCLES = 300_000_000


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
