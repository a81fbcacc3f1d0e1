"""Point-to-point calls, and what a Work offers."""

import ctypes
import gc
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import pytest
import torch
import torch.distributed as dist

import towline


def isend(*arguments: Any, **options: Any) -> Any:
    return dist.isend(*arguments, **options)


def irecv(*arguments: Any, **options: Any) -> Any:
    return dist.irecv(*arguments, **options)


def test_tags_match_in_any_order(rank: int, size: int, device: torch.device) -> None:
    tags = [0, 7, 2**31 - 1]
    sends = [isend(torch.full((3, 2), tag, device=device).t(), (rank + 1) % size, tag=tag) for tag in tags]
    for tag in reversed(tags):
        data = torch.full((2, 6), -1, device=device)
        dist.recv(data[:, ::2], (rank - 1) % size, tag=tag)
        assert data.tolist() == [[tag, -1] * 3] * 2
    assert all(each.wait() for each in sends)


def test_a_receive_from_anyone_names_its_source(rank: int, size: int, device: torch.device) -> None:
    data = torch.tensor([rank], device=device)
    if rank == 0:
        heard = [(dist.recv(data, tag=11), data.item()) for _ in range(size - 1)]
        assert sorted(heard) == [(each, each) for each in range(1, size)]
    else:
        dist.send(data, 0, tag=11)


def test_batches_and_empty_messages(rank: int, size: int, device: torch.device) -> None:
    for count in (0, 1, 300_000):
        sent, received = torch.full((count,), rank, device=device), torch.full((count,), -1, device=device)
        batch = [dist.P2POp(dist.isend, sent, (rank + 1) % size), dist.P2POp(dist.irecv, received, (rank - 1) % size)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert torch.equal(received, torch.full_like(received, (rank - 1) % size))


@pytest.mark.parametrize("step", [1, 2])
def test_a_receive_that_is_only_polled_completes(rank: int, size: int, device: torch.device, step: int) -> None:
    data = torch.zeros(100_000 * step, device=device)[::step]
    work = irecv(data, (rank - 1) % size)
    assert not work.is_completed()
    dist.barrier()
    isend(torch.ones_like(data), (rank + 1) % size)
    while not work.is_completed():
        time.sleep(0.001)
    assert data.min().item() == 1


def test_sends_and_receives_have_futures_and_wait_twice(rank: int, size: int, device: torch.device) -> None:
    receive = irecv(torch.zeros(1, device=device), (rank - 1) % size)
    doubled = receive.get_future().then(lambda done: done.value()[0].item() * 2)
    dist.barrier()
    send = isend(torch.tensor([21.0], device=device), (rank + 1) % size)
    assert send.get_future().then(lambda done: done.value()[0].item()).wait() == 21
    assert doubled.wait() == 42
    for work in (send, receive) * 2:
        assert work.wait() and work.is_completed() and work.get_future().done()
    assert receive.result()[0].item() == 21
    assert receive.get_future_result().wait() == 0


def test_a_timed_wait_that_runs_out_harms_nothing(rank: int, size: int, device: torch.device) -> None:
    data = torch.zeros(1, device=device)
    work = irecv(data, (rank - 1) % size)
    with pytest.raises(dist.DistBackendError, match="timed out after 30 ms"):
        work.wait(timedelta(milliseconds=30))
    dist.barrier()
    dist.send(torch.ones(1), (rank + 1) % size)
    assert work.wait(timedelta(days=100_000))
    assert data.item() == 1


def test_a_dropped_send_holds_its_tensor_until_it_ends(rank: int, size: int, device: torch.device) -> None:
    data = torch.full((1 << 18,), 5.0, device=device)
    storage = weakref.ref(data.untyped_storage())
    isend(data, (rank + 1) % size)
    del data
    gc.collect()
    received = torch.zeros(1 << 18, device=device)
    dist.barrier()
    dist.recv(received, (rank - 1) % size)
    assert received.unique().tolist() == [5]
    while storage() is not None:
        time.sleep(0.01)


def test_ctrl_c_interrupts_a_wait(rank: int, size: int) -> None:
    data = torch.zeros(1)
    work = irecv(data, (rank - 1) % size)
    # The timer is a Python thread, so it fires only if the wait has released the GIL.
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        work.wait()
    signal.signal(signal.SIGINT, previous)
    dist.barrier()
    dist.send(torch.ones(1), (rank + 1) % size)
    assert work.wait() and data.item() == 1


def test_an_interrupted_collective_goes_on(rank, size) -> None:
    data = torch.ones(2, 2).t()
    group = dist.new_group()
    if rank == 0:
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            dist.all_reduce(data, group=group)
        signal.signal(signal.SIGINT, previous)
    dist.barrier()
    for _ in range(1 if rank == 0 else 2):
        dist.all_reduce(data, group=group)
    assert data.unique().tolist() == [size * size]


def test_transfers_advance_while_a_thread_holds_the_gil(rank: int, device: torch.device) -> None:
    data = torch.full((1 << 20,), float(rank), device=device)
    if rank == 0:
        # Rank 1 writes to this pipe once it has the data. A call through PyDLL keeps the GIL while it waits for that.
        reader, writer = os.pipe()
        dist.send(torch.tensor([os.getpid(), writer]), 1)
        isend(data, 1).get_future().then(lambda _: None)
        isend(data + 7, 1)
        assert ctypes.PyDLL(None).read(reader, ctypes.create_string_buffer(1), 1) == 1
        os.close(reader)
        os.close(writer)
    elif rank == 1:
        pipe = torch.zeros(2, dtype=torch.int64)
        dist.recv(pipe, 0)
        time.sleep(0.2)
        dist.recv(data, 0)
        dist.recv(data, 0)
        with open("/proc/{}/fd/{}".format(*pipe.tolist()), "w") as wake:
            wake.write("x")
        assert data.unique().tolist() == [7]


def test_a_large_collective_returns_at_once_and_runs_beside_compute(rank: int, size: int, device: torch.device) -> None:
    data = torch.ones(1 << 22, device=device)
    # No other rank submits until rank 0's call has returned.
    if rank != 0:
        dist.recv(torch.zeros(1), 0)
    work = dist.all_reduce(data, async_op=True)
    for other in range(1, size) if rank == 0 else ():
        dist.send(torch.zeros(1), other)
    # No rank enters the library until its sum is there.
    while data.min() < size:
        pass
    assert work.wait() and data.max() == size


def test_neither_a_blocked_receive_nor_an_idle_runtime_spins(rank: int, size: int, device: torch.device) -> None:
    def share_of_a_core(wait: Callable[[], object]) -> float:
        cpu, wall = time.process_time(), time.monotonic()
        wait()
        return (time.process_time() - cpu) / (time.monotonic() - wall)

    sent, received = torch.ones(2, 1, device=device)
    dist.all_reduce(received)
    timer = threading.Timer(1, dist.send, (sent, (rank + 1) % size))
    timer.start()
    assert share_of_a_core(lambda: dist.recv(received, (rank - 1) % size)) < 0.3
    timer.join()
    assert share_of_a_core(lambda: time.sleep(0.5)) < 0.3


def test_many_barriers_may_be_outstanding(rank: int, size: int) -> None:
    group = towline.channel("barriers")
    strided = torch.ones(1 << 10, 1 << 10).t()
    # Rank 0 comes last, so on the others nothing ends until all is submitted.
    if rank == 0:
        dist.barrier()
    dist.all_reduce(strided, group=group, async_op=True)
    barriers: list[Any] = [dist.barrier(group, async_op=True) for _ in range(2000)]
    if rank != 0:
        dist.barrier()
    barriers[-1].wait()
    assert strided.unique().tolist() == [size]
    assert all(each.is_completed() for each in barriers)


def test_pending_and_counters_show_a_receive(rank: int, size: int) -> None:
    before = towline.counters()
    work = irecv(torch.zeros(5), (rank - 1) % size, group=towline.channel("watched"))
    (entry,) = [each for each in towline.pending() if "watched" in each.channel]
    assert isinstance(entry, towline.Pending)
    assert entry.operation.startswith("recv") and entry.state == "waiting for peer" and entry.age >= timedelta(0)
    dist.barrier()
    dist.send(torch.ones(5), (rank + 1) % size, group=towline.channel("watched"))
    work.wait()
    grown = {name: count - before[name] for name, count in towline.counters().items()}
    assert grown["submitted"] == 3 and grown["succeeded"] >= 3 and grown["failed"] == 0
    assert grown["bytes_sent"] >= 20 and grown["bytes_received"] >= 20 and grown["bytes_staged"] == 0
    assert {"envelopes_sent", "packets_sent", "chunks_sent", "bytes_held"} <= grown.keys()
