"""What runs in every `import torch`. An error here would break that, so it does little and imports little."""

from __future__ import annotations

import atexit
import sys
from collections.abc import Callable, Iterator
from typing import Any

_registered = False


def register() -> None:
    """Makes "towline" a backend of torch.distributed. Later calls do nothing."""
    global _registered
    # This may import torch, which calls us again.
    import torch.distributed as dist

    if _registered or not dist.is_available():
        return
    _registered = True
    dist.Backend.register_backend("towline", _create_backend, extended_api=True, devices=["cpu", "cuda"])
    handlers = getattr(sys.modules.get("torch.distributed.rendezvous"), "_rendezvous_handlers", {})
    if "env" in handlers:
        handlers["env"] = _ahead_of(handlers["env"])
    # Exit handlers run in reverse, so the program's own can still communicate.
    atexit.register(_leave_interpreter)


def _create_backend(group: Any, _options: object) -> Any:
    from towline import _groups

    return _groups.create_backend(group)


def _ahead_of(stock: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """torch looks for a rank before it loads a backend, and under mpirun or srun finds none."""

    def handler(url: str, **options: Any) -> Iterator[Any]:
        if not _initializing_towline():
            return stock(url, **options)
        from towline import _launch

        return _launch.rendezvous(url, **options) or stock(url, **options)

    return handler


def _initializing_towline() -> bool:
    """A rendezvous handler is not told the backend, and the other backends must behave as if we were not installed."""
    frame = sys._getframe()
    while frame.f_code.co_name != "init_process_group":
        if frame.f_back is None:
            return False
        frame = frame.f_back
    return "towline" in str(frame.f_locals.get("backend")).lower()


def _leave_interpreter() -> None:
    """A process that never used Towline imports nothing at its exit."""
    if "towline._backend" in sys.modules:
        from towline import _process

        _process.leave_interpreter()
