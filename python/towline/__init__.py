"""A torch.distributed backend: `torch.distributed.init_process_group("towline")`.

`import torch` imports this package, so it loads the compiled backend only when a process group asks for it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from towline import _registration

if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup, Work

    from towline._standalone import ProcessGroupTowline

__all__ = [
    "Message",
    "Pending",
    "ProcessGroupTowline",
    "cancel",
    "channel",
    "counters",
    "irecv_message",
    "message",
    "pending",
    "recv_message",
    "survivors",
    "wait_async",
    "with_timeout",
]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Message:
    source: int
    """The sender's global rank."""
    data: Tensor
    """From `recv_message`, the bytes as a CPU tensor of uint8. `data.view(dtype)` gives the elements."""


@dataclass(frozen=True)
class Pending:
    """An operation that has not finished."""

    channel: str
    operation: str
    """The call, as reports show it."""
    state: str
    """One of "gated", "waiting for peer", "moving" and "failing"."""
    age: timedelta


def channel(name: str, group: ProcessGroup | None = None) -> ProcessGroup:
    """Returns a process group with the ranks of `group`, the default group if None, and an order of its own.

    It is not a collective call: any thread of any rank may make it, at any time. Equal names give one group,
    until that is destroyed.
    """
    from towline import _derived

    return _derived.channel(name, group)


def survivors(group: ProcessGroup | None = None) -> ProcessGroup:
    """Returns a new process group of the ranks of `group`, the default group if None, that are not lost.

    All of them call it, and all get the same ranks, which keep their global ranks. One that dies too late to be left
    out fails the new group: call it again on that. It needs no store.
    """
    from towline import _derived

    return _derived.survivors(group)


def recv_message(src: int | None = None, group: ProcessGroup | None = None, tag: int = 0) -> Message:
    """Receives whatever the global rank `src`, or any rank if None, sends with `dist.send`, of any size."""
    return message(irecv_message(src, group, tag))


def irecv_message(src: int | None = None, group: ProcessGroup | None = None, tag: int = 0) -> Work:
    """Starts `recv_message`. `message(work)` gives its result."""
    from torch.distributed import get_group_rank

    from towline import _derived

    group, backend = _derived.resolve(group, "recv_message")
    return backend.recv_message(None if src is None else get_group_rank(group, src), tag)


def message(work: Work) -> Message:
    """Waits for the work of `irecv_message` or `dist.irecv`, and returns what it received."""
    from towline import _process

    return Message(*_process.backend().message(work))


def cancel(work: Work) -> bool:
    """Withdraws a receive, whose work then raises `cancelled`, and returns True.

    If it has matched a message, or has ended, this returns False and changes nothing. So no message is lost.
    """
    from towline import _process

    withdrawn: bool = _process.backend().cancel(work)
    return withdrawn


def with_timeout(
    timeout: timedelta, call: Callable[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """Returns `call(*args, **kwargs)`, and gives the Towline operations that it starts on this thread `timeout`."""
    from towline import _process

    if not isinstance(timeout, timedelta):
        raise TypeError(f"the timeout must be a datetime.timedelta, not {type(timeout).__name__}")
    if timeout <= timedelta(0):
        raise ValueError(f"the timeout must be positive, not {timeout.total_seconds():g} s")
    backend = _process.backend()
    outer = backend.override_timeout(timeout.total_seconds())
    try:
        return call(*args, **kwargs)
    finally:
        backend.override_timeout(outer)


async def wait_async(work: Work) -> None:
    """As `work.wait()`, but the event loop runs meanwhile. If the task is cancelled, the operation goes on."""
    import asyncio

    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended.set)

    work.get_future().add_done_callback(wake)
    await ended.wait()
    work.wait()


def pending() -> list[Pending]:
    """Returns this rank's unfinished operations in all groups, oldest first."""
    from towline import _process

    return [Pending(*each) for each in _process.backend().pending()]


def counters() -> dict[str, int]:
    """Returns this rank's totals of operations, bytes and messages in all the groups that it has had."""
    from towline import _process

    totals: dict[str, int] = _process.backend().counters()
    return totals


def __getattr__(name: str) -> type[ProcessGroupTowline]:
    if name != "ProcessGroupTowline":
        raise AttributeError(f"module 'towline' has no attribute {name!r}")
    from towline import _standalone

    return _standalone.ProcessGroupTowline


_registration.register()
