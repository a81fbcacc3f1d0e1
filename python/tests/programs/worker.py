"""A small job for any launcher: `worker.py ENDING [START_METHOD]`. With a start method it uses mp.start_processes."""

import atexit
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

import towline

ALONE = """
import torch, torch.distributed as dist
dist.init_process_group("towline", store=dist.HashStore(), rank=0, world_size=1)
count = torch.ones(1)
dist.all_reduce(count)
print("the child counted", int(count))
"""


def say(text: str) -> None:
    os.write(1, f"{text}\n".encode())


def listen_stubbornly(group: Any) -> None:
    while True:
        with suppress(dist.DistBackendError):
            dist.recv(torch.zeros(1), None, group)
        time.sleep(0.01)


def work(ending: str, **options: Any) -> None:
    dist.init_process_group("gloo" if ending == "gloo world" else "towline", **options)
    group: Any = None
    if ending == "again":
        dist.destroy_process_group()
        dist.init_process_group("towline", **options)
    elif ending == "gloo world":
        group = dist.new_group(backend="towline")
    rank, size = dist.get_rank(), dist.get_world_size()
    count = torch.ones(1)
    dist.all_reduce(count, group=group)
    say(f"rank {rank} counted {int(count)}")

    # None of these may hold up the exit, or crash it.
    quiet = towline.channel("quiet", group)
    threading.Thread(target=dist.recv, args=(torch.zeros(1), None, quiet), daemon=True).start()
    listener: Any = dist.irecv(torch.zeros(2, 2).t(), group=quiet)
    listener.get_future().then(lambda _: None)

    if ending == "raise":
        if rank == 1:
            # Python joins both before it exits.
            threading.Thread(target=dist.recv, args=(torch.zeros(1), 0, quiet)).start()
            ThreadPoolExecutor().submit(listener.get_future().wait)
            atexit.register(say, "rank 1 ran its exit handlers")
            raise RuntimeError("rank 1 gives up")
        dist.barrier()
    elif ending == "stubborn listener":
        if rank == 1:
            threading.Thread(target=listen_stubbornly, args=(quiet,)).start()
            raise RuntimeError("rank 1 gives up")
        dist.barrier()
    elif ending == "both receive":
        try:
            dist.recv(torch.zeros(1), 1 - rank, tag=5)
        except dist.DistBackendError as error:
            say(f"rank {rank}: {error}")
        assert not listener.is_completed()
        dist.barrier()
    elif ending == "asked":
        if rank == 0:
            waiting: Any = dist.all_reduce(count, async_op=True)
            command = [os.environ["STATUS_PROGRAM"], "--after", "0.2", "--json", str(os.getpid())]
            while '"cycle"' not in (status := subprocess.run(command, capture_output=True, text=True).stdout):
                time.sleep(0.1)
            say(status)
            dist.send(torch.zeros(1), 1, tag=7)
            waiting.wait()
        else:
            dist.recv(torch.zeros(1), 0, tag=7)
            dist.all_reduce(count)
    elif ending == "recorded":
        dist.broadcast(count, 0, towline.channel("recorded"))
        late = dist.new_group(timeout=timedelta(seconds=0.5), group_desc="late")
        dist.all_reduce(count, group=late)
        if rank == 0:
            # The failure writes this rank's dump.
            with suppress(dist.DistBackendError):
                dist.all_gather([count.clone(), count.clone()], count, late)
        else:
            with open(f"{os.environ['TORCH_FR_DUMP_TEMP_FILE']}1", "wb") as dump:
                dump.write(torch._C._distributed_c10d._dump_fr_trace(backend="towline"))
        dist.barrier()
    elif ending == "launched":
        variables = " ".join(f"{name}={os.environ[name]}" for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"))
        say(f"rank {rank} has {variables}")
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]), timeout=timedelta(seconds=30))
        store.set(f"from {rank}", str(rank))
        say(f"rank {rank} read {int(store.get(f'from {1 - rank}'))} from port {store.port}")
        dist.barrier()
    elif ending == "child":
        if rank == 0:
            subprocess.run([sys.executable, "-c", ALONE], check=True)
        dist.barrier()
    elif ending == "tools":
        if rank == 0:
            for ranks in ("0", "2"):
                subprocess.run([os.environ["LAUNCH_PROGRAM"], ranks, os.environ["INFO_PROGRAM"]], check=True)
        dist.barrier()
    elif ending == "killed":
        if rank == 1:
            signal.raise_signal(signal.SIGKILL)
        dist.barrier()
    elif ending == "blocked callback":
        never: Any = dist.irecv(torch.zeros(1), group=quiet)
        first: Any = dist.irecv(torch.zeros(1), (rank - 1) % size, tag=1)
        entered = threading.Event()

        def block(_: object) -> None:
            entered.set()
            never.get_future().wait()

        first.get_future().then(block)
        dist.barrier()
        dist.send(count, (rank + 1) % size, tag=1)
        entered.wait()
    elif ending == "cuda":
        dist.barrier()
        dist.all_gather_object([0] * size, rank)
        assert not any(torch._C._cuda_hasPrimaryContext(each) for each in range(torch.cuda.device_count()))
    # CUDA starts after Towline here, so at exit it would stop first.
    device = "cuda" if ending == "cuda" else "cpu"
    if ending == "chain":
        late = torch.full((2, 2), 0.75).t()
        if rank == 1:
            time.sleep(1.5)
        for _ in range(2):
            dist.all_reduce(late, async_op=True)
        if rank == 0:
            dist.isend(late, 1)
        else:
            data = torch.zeros(4)
            dist.recv(data, 0)
            say(f"late message {data.unique().tolist()}")
    elif rank == 0:
        dist.isend(torch.full((1 << 18,), 3.0, device=device), 1, group)
    elif rank == 1:
        time.sleep(2 if ending == "cuda" else 0.5)
        data = torch.zeros(1 << 18, device=device)
        dist.recv(data, 0, group)
        say(f"late message {data.unique().tolist()}")


def spawned(rank: int, ending: str, path: str) -> None:
    work(ending, store=dist.FileStore(path), rank=rank, world_size=2)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        work(sys.argv[1])
    else:
        # Not a TCPStore: a worker that is forked while its server greets another may hang when it connects.
        with tempfile.TemporaryDirectory() as folder:
            mp.start_processes(spawned, (sys.argv[1], f"{folder}/store"), nprocs=2, start_method=sys.argv[2])
