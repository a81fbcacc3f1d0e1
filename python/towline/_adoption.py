"""Makes MPI ranks of processes that no MPI launcher started, on any number of nodes.

The workers meet in torch's store. Rank 0 runs mpirun on one placeholder for each worker, and the first worker of every
other node runs Open MPI's daemon there. Each worker then takes its placeholder's place.
"""

from __future__ import annotations

import os
import time
from contextlib import closing
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from towline import _daemons, _identity, _interfaces, _lifeline, _placeholders
from towline._meeting import Meeting, Worker, printable, ranks_in_words

# What an outer mpirun or srun has left in the environment, as opposed to the user's own settings.
_OUTER_PREFIXES = ("OMPI_COMM_", "OMPI_MCA_ess", "OMPI_MCA_orte_", "OMPI_MCA_pmix", "OMPI_UNIVERSE_", "PMIX_", "PMI_")
_START_SECONDS = 60.0


def adopt(mpirun: str, store: dist.Store, rank: int, size: int, timeout: timedelta) -> _placeholders.Link:
    """Gives this process the environment of MPI rank `rank`, together with the others. Raises OSError if it cannot."""
    _lifeline.watch_agent()
    for variable in list(os.environ):
        if variable.startswith(_OUTER_PREFIXES) and not variable.startswith(("PMIX_MCA_", "PMIX_INSTALL_")):
            del os.environ[variable]

    with closing(_placeholders.Listener()) as listener:
        own = Worker.this_one(listener.name, list(_interfaces.own().values()))
        start = _Start(mpirun, own, store, rank, size, timeout)
        try:
            start.lead() if rank == 0 else start.follow()
            link = start.wait_for(listener)
        except BaseException:
            if start.process:
                start.process.end()
            raise
    if start.process:
        start.process.release()
    os.environ.update(link.variables)
    _lifeline.hold(link.descriptor, start.process)
    return link


class _Start:
    """One worker's part in starting the job."""

    def __init__(self, mpirun: str, own: Worker, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self.process: _daemons.Process | None = None
        self._mpirun, self._own, self._rank = mpirun, own, rank
        self._meeting = Meeting(store, rank, size, own, timeout)
        self._seconds = max(5.0, min(_START_SECONDS, timeout.total_seconds()))
        self._nodes: list[dict[int, Worker]] = []

    def lead(self) -> None:
        try:
            workers = self._meeting.gather()
            _identity.require_one_job(workers)
            self._nodes = _nodes_of(workers)
            avoided = _interfaces.misleading([node[min(node)].addresses for node in self._nodes], self._mpirun)
            node_of = {rank: number for number, node in enumerate(self._nodes) for rank in node}
            variables = _variables({rank: worker.socket for rank, worker in self._nodes[0].items()})
            places = [node_of[rank] for rank in range(len(workers))]
            self.process = _daemons.start_mpirun(self._mpirun, places, _placeholders.COMMAND, variables)
            invitations = _daemons.invitations(self.process, len(self._nodes) - 1, time.monotonic() + self._seconds)
        except OSError as error:
            self._meeting.call_off(str(error))
            raise
        for number, node in enumerate(self._nodes):
            for rank, worker in node.items():
                duty: dict[str, Any] = {"avoid": avoided}
                if number and rank == min(node):
                    duty |= {"daemon": invitations[number], "sockets": {key: each.socket for key, each in node.items()}}
                self._meeting.answer(worker, duty)
        _interfaces.avoid(avoided)

    def follow(self) -> None:
        duty = self._meeting.attend()
        _interfaces.avoid(duty["avoid"])
        if "daemon" not in duty:
            return
        try:
            self.process = _daemons.start_daemon(self._mpirun, duty["daemon"], _variables(duty["sockets"]))
        except OSError as error:
            raise self._fail(str(error)) from None
        self._meeting.post(f"daemon of {self._rank}", "started")

    def wait_for(self, listener: _placeholders.Listener) -> _placeholders.Link:
        # Rank 0 knows most, so it gives up first.
        deadline = time.monotonic() + self._seconds + (5 if self._rank else 0)
        while (link := listener.accept(0.1)) is None:
            if (failure := self._meeting.posted("failure")) is not None:
                raise OSError(printable(failure))
            if time.monotonic() > deadline or (self.process and not self.process.running()):
                complaints = self.process.complaints() if self.process else ""
                raise self._fail(f"Open MPI started no placeholder{self._silent_nodes()}\n{complaints}".strip())
        return link

    def _silent_nodes(self) -> str:
        silent = [node for node in self._nodes[1:] if self._meeting.posted(f"daemon of {min(node)}") is None]
        names = [f"{node[min(node)].host!r} ({ranks_in_words(list(node))})" for node in silent]
        return f", as no daemon has started on {', '.join(names)}" if names else ""

    def _fail(self, reason: str) -> OSError:
        text = f"rank {self._rank}, on {self._own.host!r}: {reason}"
        self._meeting.post("failure", text)
        return OSError(text)


def _nodes_of(workers: list[Worker]) -> list[dict[int, Worker]]:
    """Each node's workers by rank. Rank 0's node comes first."""
    nodes: dict[str, dict[int, Worker]] = {}
    for rank, worker in enumerate(workers):
        node = nodes.setdefault(worker.host, {rank: worker})
        node[rank] = worker
        if worker.network != workers[first := next(iter(node))].network:
            raise OSError(
                f"ranks {first} and {rank} are on different machines or networks, but both have the host name "
                f"{worker.host!r}. MPI tells nodes apart by their names"
            )
    return list(nodes.values())


def _variables(sockets: dict[Any, str]) -> dict[str, str]:
    """What this node's placeholders need, from the names that its workers gave."""
    checked = _daemons.checked
    return _placeholders.variables(
        {
            int(checked(str(rank), "[0-9]{1,9}")[0]): checked(name, _placeholders.NAME)[0]
            for rank, name in sockets.items()
        }
    )
