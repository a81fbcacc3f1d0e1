"""Process groups as channels."""

from __future__ import annotations

import os
import threading
from collections import Counter
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from towline import _launch, _runtime

if TYPE_CHECKING:
    from towline._backend import Backend

_lock = threading.RLock()
_worlds = 0
# The stores of the default groups whose ranks have all shown that they are the runtime's.
_proved_worlds: WeakSet[dist.Store] = WeakSet()
_uses: Counter[tuple[int, ...]] = Counter()


def create_backend(group: Any) -> Backend:
    """torch calls this on the members of a new group. Only the first group of a store communicates here."""
    ranks = list(group.global_ranks_in_group or range(group.group_size))
    world_size = dist.get_world_size() if dist.is_initialized() else group.group_size
    world_store = _world_store(group)
    meeting = ""
    if world_store is None or world_store not in _proved_worlds:
        meeting = _join(group, ranks, world_size)
    with _lock:
        if world_store is not None and len(ranks) == world_size:
            _proved_worlds.add(world_store)
        _skip_flight_recorder()
        # Nothing that the ranks of a world count says which groups they have made from other stores.
        name = f"group {meeting}" if world_store is None else _channel_name(group, ranks)
        return _runtime.running().group(ranks, name, _title(group), group.timeout)


def _join(group: Any, ranks: list[int], world_size: int) -> str:
    # Once the runtime is there, a wait for one group's ranks must not hold up the other threads.
    with nullcontext() if _runtime.job() else _lock:
        if not _runtime.started() and len(ranks) != world_size:
            raise dist.DistBackendError(
                'towline launch: the first "towline" group must have every rank, as MPI starts on all of them '
                'together. Call new_group(backend="towline") before making smaller ones'
            )
        return _launch.join(group.store, ranks, group.group_rank, world_size, group.timeout)


def _world_store(group: Any) -> dist.Store | None:
    """The default group's store, if this is that group or one of its subgroups. None if it has a store of its own."""
    # torch puts a prefix for the device on the group's store, and for a subgroup that is a prefix on the world's.
    store: dist.Store | None = getattr(group.store, "underlying_store", None)
    if not dist.is_initialized():
        return store
    parent: dist.Store | None = getattr(store, "underlying_store", None)
    return parent if group.global_ranks_in_group and parent is c10d._get_default_store() else None


def _title(group: Any) -> str:
    """The `group_desc` that the program gave, which torch 2.11 does not pass on."""
    description: str = getattr(group, "group_desc", "")
    return "" if description in ("default_pg", "undefined") else description


def _skip_flight_recorder() -> None:
    """torch's recorder slows small calls, and keeps something of every group for ever. So it has to be asked for."""
    if not (os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")):
        getattr(c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("towline")


def _channel_name(group: Any, ranks: list[int]) -> str:
    """A name that all the members arrive at. A closed channel stays closed, so none may come twice."""
    global _worlds
    # An id that is no number is a hash, and torch 2.11 hashes the count of this rank's groups, channels included.
    numbered = group.group_id.isdigit()
    name = f"group {group.group_id}" if numbered else "local group"
    if not group.global_ranks_in_group:
        _worlds += 1
        name = "default"
    elif not numbered or "towline" not in dist.get_backend_config():
        # Not every rank sees another backend's world begin. The members can still count the groups that they share.
        _uses[tuple(ranks)] += 1
        return f"{name} ({_uses[tuple(ranks)]})"
    # Numbers start again in each world.
    return name if _worlds == 1 else f"{name} #{_worlds}"


def channel(name: str, group: dist.ProcessGroup | None) -> dist.ProcessGroup:
    if not isinstance(name, str):
        raise TypeError(f"a channel's name must be a str, not {type(name).__name__}")
    world = c10d._world
    with _lock:
        parent = _own(group, "channel")
        group_name: Any = f"{parent.group_name}/{name!r}"
        for known, known_name in list(world.pg_names.items()):
            if known_name == group_name:
                return known

        backend = _backend_of(parent, "channel").channel(name)
        store = dist.PrefixStore(group_name, world.pg_map[parent][1])
        made = dist.ProcessGroup(store, parent.rank(), parent.size())
        made._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
        for device in ("cpu", "cuda"):
            made._register_backend(torch.device(device), dist.ProcessGroup.BackendType.CUSTOM, backend)
        made._set_group_name(group_name)
        made._set_group_desc(name)

        # As new_group does, but for its count of groups, which has to stay equal on all ranks.
        world.pg_map[made] = ("towline", store)
        world.pg_group_ranks[made] = dict(world.pg_group_ranks[parent])
        world.pg_backend_config[made] = "cpu:towline,cuda:towline"
        world.pg_to_tag[made] = f"ptd:{group_name}"
        world.tags_to_pg[f"ptd:{group_name}"] = [made]
        world.pg_names[made] = group_name
        c10d._register_process_group(group_name, made)
        if hasattr(c10d, "_maybe_attach_flight_recorder"):
            config = c10d.BackendConfig(dist.Backend(world.pg_backend_config[made]))
            c10d._maybe_attach_flight_recorder(made, config, list(world.pg_group_ranks[made]))
        return made


def irecv_message(source: int | None, group: dist.ProcessGroup | None, tag: int) -> dist.Work:
    group = _own(group, "recv_message")
    member = None if source is None else dist.get_group_rank(group, source)
    return _backend_of(group, "recv_message").recv_message(member, tag)


def _own(group: dist.ProcessGroup | None, call: str) -> dist.ProcessGroup:
    group = c10d._get_default_group() if group is None else group
    if group not in c10d._world.pg_map:
        raise ValueError(f"towline.{call}: this rank is not in the group, or the group was destroyed")
    return group


def _backend_of(group: dist.ProcessGroup, call: str) -> Backend:
    for device in group._device_types:
        backend: Any = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps every backend.
        backend = getattr(backend, "wrapped_pg", backend)
        if backend.name() == "towline":
            found: Backend = backend
            return found
    raise ValueError(f'towline.{call} needs a group whose backend is "towline", not "{dist.get_backend(group)}"')
