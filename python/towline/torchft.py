"""Towline for torchft, in place of its `ProcessGroupGloo`. It needs `pip install torchft`."""

import torch.distributed as dist
from torchft.process_group import ProcessGroupWrapper

from towline import _derived, _standalone

__all__ = ["ProcessGroupTowline"]


class ProcessGroupTowline(ProcessGroupWrapper):
    """Joins a new world for each quorum: `torchft.Manager(pg=ProcessGroupTowline(timeout), ...)`."""

    def _create_pg(self, store: dist.Store, rank: int, world_size: int) -> dist.ProcessGroup:
        return _derived.group_around(_standalone.ProcessGroupTowline(store, rank, world_size, self._timeout), store)

    def getBackendName(self) -> str:
        return "torchft-towline"
