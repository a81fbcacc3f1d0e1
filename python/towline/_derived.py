"""The process groups that Towline makes from others, and enters in torch's tables."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

if TYPE_CHECKING:
    from towline._backend import Backend

_lock = threading.RLock()


def channel(name: str, group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if not isinstance(name, str):
        raise TypeError(f"a channel's name must be a str, not {type(name).__name__}")
    with _lock:
        parent, backend = resolve(group, "channel")
        group_name = f"{parent.group_name}/{name!r}"
        for known, known_name in list(c10d._world.pg_names.items()):
            if known_name == group_name:
                return known
        return _register(backend.channel(name), c10d._world.pg_map[parent][1], group_name, name)


def survivors(group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    parent, backend = resolve(group, "survivors")
    store = c10d._world.pg_map[parent][1]
    team = backend.survivors()
    with _lock:
        return _register(team, store, team.unique_name(), "survivors")


@functools.cache
def adapt_shrink_group() -> None:
    """torch would register a shrunk backend as Gloo's or NCCL's, for one device. DDP then takes it for that class."""
    stock = c10d._create_shrunk_process_group

    def create(backend: Any, remaining_ranks: list[int], metadata: Any, is_default_group: bool) -> dist.ProcessGroup:
        if backend.name() != "towline":
            return stock(backend, remaining_ranks, metadata, is_default_group)
        # torch goes on to use this list, for which it has compared global ranks with the group's.
        remaining_ranks[:] = backend.options.global_ranks_in_group
        made = group_around(backend, metadata["store"])
        made._set_group_name(metadata["new_group_name"])
        made._set_group_desc("shrunk")
        made.bound_device_id = metadata.get("bound_device_id")
        return made

    c10d._create_shrunk_process_group = create  # type: ignore[assignment]


def group_around(backend: Backend, store: dist.Store) -> dist.ProcessGroup:
    made = dist.ProcessGroup(store, backend.rank(), backend.size())
    made._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    for device in ("cpu", "cuda"):
        made._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
    return made


def resolve(group: dist.ProcessGroup | None, call: str) -> tuple[dist.ProcessGroup, Backend]:
    """The group that was given to `towline.<call>`, and its backend."""
    group = c10d._get_default_group() if group is None else group
    if group not in c10d._world.pg_map:
        raise ValueError(f"towline.{call}: this rank is not in the group, or the group was destroyed")
    backend = backend_in(group)
    if backend is None:
        raise ValueError(f'towline.{call} needs a group whose backend is "towline", not "{dist.get_backend(group)}"')
    return group, backend


def backend_in(group: dist.ProcessGroup) -> Backend | None:
    for device in group._device_types:
        backend: Any = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps every backend.
        backend = getattr(backend, "wrapped_pg", backend)
        if backend.name() == "towline":
            found: Backend = backend
            return found
    return None


def _register(backend: Backend, parent_store: dist.Store, name: Any, description: str) -> dist.ProcessGroup:
    """As new_group does, but for its count of groups, which has to stay equal on all ranks."""
    store = dist.PrefixStore(name, parent_store)
    made = group_around(backend, store)
    made._set_group_name(name)
    made._set_group_desc(description)
    ranks = backend.options.global_ranks_in_group

    tables = c10d._world
    tables.pg_map[made] = ("towline", store)
    tables.pg_group_ranks[made] = {global_rank: rank for rank, global_rank in enumerate(ranks)}
    tables.pg_backend_config[made] = "cpu:towline,cuda:towline"
    tables.pg_to_tag[made] = f"ptd:{name}"
    tables.tags_to_pg[f"ptd:{name}"] = [made]
    tables.pg_names[made] = name
    c10d._register_process_group(name, made)
    if hasattr(c10d, "_maybe_attach_flight_recorder"):
        config = c10d.BackendConfig(dist.Backend(tables.pg_backend_config[made]))
        c10d._maybe_attach_flight_recorder(made, config, ranks)
    return made


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)
