"""A group that needs no default group. Importing this loads the compiled backend."""

from __future__ import annotations

import operator
from datetime import timedelta
from typing import TYPE_CHECKING

import torch.distributed as dist

from towline import _process, _worlds

if TYPE_CHECKING:
    from towline._backend import Backend
else:
    Backend = _process.load_backend().Backend


class ProcessGroupTowline(Backend):
    """The backend of the `size` processes that make one from `store`, as `ProcessGroupGloo` is.

    It waits for the others for `timeout` at most, which is also the timeout of its operations. It ends at `shutdown`,
    or once nothing refers to it.
    """

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta = dist.default_pg_timeout) -> None:
        if not isinstance(store, dist.Store):
            raise TypeError(f"the store must be a torch.distributed.Store, not {type(store).__name__}")
        if not isinstance(timeout, timedelta):
            raise TypeError(f"the timeout must be a datetime.timedelta, not {type(timeout).__name__}")
        if timeout <= timedelta(0):
            raise ValueError(f"the timeout must be positive, not {timeout.total_seconds():g} s")
        rank, size = operator.index(rank), operator.index(size)
        if not 0 <= rank < size:
            raise ValueError(f"a group of size {size} has no rank {rank}")
        place = _worlds.find(store, rank, size, timeout, {})
        title = f"group {place.name[:6]}"
        place.log(title)
        super().__init__(place.world, place.members, place.name, title, timeout, [])
