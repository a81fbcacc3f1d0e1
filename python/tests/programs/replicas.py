"""Three replicas under torchft. One is killed, the others go on, and then its replacement is healed."""

import multiprocessing
import signal
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
import torchft
from torchft.coordination import LighthouseServer

from towline.torchft import ProcessGroupTowline

TIMEOUT = timedelta(seconds=60)
STEPS_AT_EACH_SIZE = 10
SPAWN = multiprocessing.get_context("spawn")


def replica(number: int, lighthouse: str, went_on, finished) -> None:
    torch.manual_seed(number)
    network = torch.nn.Linear(64, 1)
    inner = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.5)
    sizes = []  # How many replicas took part in each step.

    def load(state) -> None:
        network.load_state_dict(state["network"])
        inner.load_state_dict(state["optimizer"])
        sizes[:] = state["sizes"]

    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        pg=ProcessGroupTowline(TIMEOUT),
        load_state_dict=load,
        state_dict=lambda: {"network": network.state_dict(), "optimizer": inner.state_dict(), "sizes": list(sizes)},
        min_replica_size=2,
        use_async_quorum=False,
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        lighthouse_addr=lighthouse,
        replica_id=f"replica_{number}",
        hostname="127.0.0.1",
    )
    optimizer = torchft.Optimizer(manager, inner)
    trio, pair = [3] * STEPS_AT_EACH_SIZE, [2] * STEPS_AT_EACH_SIZE
    killed = False
    while not (killed and sizes[-STEPS_AT_EACH_SIZE:] == trio):
        optimizer.zero_grad()
        if number == 0 and sizes[-STEPS_AT_EACH_SIZE:] == trio:
            # It is in this step's quorum, so the others' sum needs it.
            signal.raise_signal(signal.SIGKILL)
        inputs = torch.randn(256, 64)
        loss = (network(inputs) - inputs.mean(1, keepdim=True)).square().mean()
        loss.backward()
        for parameter in network.parameters():
            manager.allreduce(parameter.grad).wait()
        if error := manager.errored():
            print(f"replica {number} saw {error.original_exception}\n", end="", flush=True)
        optimizer.step()
        if manager.current_step() > len(sizes):
            sizes.append(manager.num_participants())
        killed = 3 in sizes and 2 in sizes[sizes.index(3) :]
        if killed and sizes[-STEPS_AT_EACH_SIZE:] == pair:
            went_on.set()
    checksum = torch.nn.utils.parameters_to_vector(network.parameters()).double().sum().item()
    print(f"replica {number} ended at step {len(sizes)} with sum {checksum} and loss {loss:.6f}\n", end="", flush=True)
    finished.wait(TIMEOUT.total_seconds())
    manager.shutdown()


def main() -> None:
    lighthouse = LighthouseServer("127.0.0.1:0", min_replicas=2, join_timeout_ms=10_000, heartbeat_timeout_ms=2000)
    address = f"http://127.0.0.1:{lighthouse.address().rpartition(':')[2]}"
    went_on, finished = SPAWN.Event(), SPAWN.Barrier(3)
    replicas = [SPAWN.Process(target=replica, args=(number, address, went_on, finished)) for number in range(4)]
    for each in replicas[:3]:
        each.start()
    assert went_on.wait(120)
    replicas[3].start()
    for each in replicas:
        each.join()
    lighthouse.shutdown()
    sys.exit([each.exitcode for each in replicas] != [-signal.SIGKILL, 0, 0, 0])


if __name__ == "__main__":
    main()
