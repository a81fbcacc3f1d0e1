"""Process groups as channels."""

from __future__ import annotations

import os
import threading
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from towline import _process, _worlds
from towline._worlds import Place

if TYPE_CHECKING:
    from towline._backend import Backend, WeakWorld


@dataclass
class _Default:
    """The `Place` of a default group that is Towline's. It does not keep the world from ending."""

    world: WeakWorld
    members: list[int]
    name: str
    uses: Counter[tuple[int, ...]] = field(default_factory=Counter)


_lock = threading.RLock()
# Both are by the default group's store. The second has the worlds that the subgroups of another backend's have found.
_defaults: WeakKeyDictionary[dist.Store, _Default] = WeakKeyDictionary()
_found: WeakKeyDictionary[dist.Store, dict[str, WeakWorld]] = WeakKeyDictionary()


def create_backend(group: Any) -> Backend:
    """torch calls this on the members of a new group."""
    _skip_flight_recorder()
    # torch puts a prefix for the device on the group's store, and for a subgroup that is a prefix on the default one's.
    store: Any = getattr(group.store, "underlying_store", None)
    parent: Any = getattr(store, "underlying_store", None)
    is_subgroup = group.global_ranks_in_group and dist.is_initialized() and parent is c10d._get_default_store()
    if not is_subgroup:
        place = _place_from_store(group, store)
    elif parent in _defaults:
        place = _place_in_default(group, _defaults[parent])
    else:
        place = _place_in_other_backend(group, _found.setdefault(parent, {}))
    title = _title(group)
    place.log(title)
    ranks = list(group.global_ranks_in_group or range(group.group_size))
    made: Backend = _process.backend().Backend(place.world, place.members, place.name, title, group.timeout, ranks)
    return made


def _place_from_store(group: Any, store: dist.Store | None) -> Place:
    place = _worlds.find(group.store, group.group_rank, group.group_size, group.timeout, {})
    if store is not None and not dist.is_initialized():
        world = _process.backend().WeakWorld(place.world)
        _defaults[store] = _Default(world, place.members, place.name)
    return place


def _place_in_default(group: Any, default: _Default) -> Place:
    """It does not communicate."""
    world = default.world.get()
    if world is None:
        raise dist.DistBackendError(
            "towline launch: the default group has been shut down, or this process was forked from the one that made "
            "it. Call destroy_process_group and init_process_group before new_group"
        )
    ranks = tuple(group.global_ranks_in_group)
    serial = group.group_id
    # An id that is no number is a hash, and torch 2.11 hashes the count of this rank's groups, channels included.
    if not serial.isdigit():
        with _lock:
            default.uses[ranks] += 1
            serial = f"local {default.uses[ranks]}"
    members = [default.members[rank] for rank in ranks]
    reason = "is a channel of the default group's world, because it is a subgroup of that"
    return Place(world, members, f"{default.name} {serial}", reason)


def _place_in_other_backend(group: Any, found: dict[str, WeakWorld]) -> Place:
    """The members have to meet, since each of those worlds has ended on the ranks that have no group left in it."""
    with _lock:
        living = {name: world for name, weak in found.items() if (world := weak.get())}
        for name in found.keys() - living.keys():
            del found[name]
    place = _worlds.find(group.store, group.group_rank, group.group_size, group.timeout, living)
    if place.is_new_world:
        with _lock:
            found[place.name] = _process.backend().WeakWorld(place.world)
    return place


def _title(group: Any) -> str:
    """What reports call the group: the `group_desc` that the program gave, which torch 2.11 does not pass on."""
    description: str = getattr(group, "group_desc", "")
    if description not in ("", "default_pg", "undefined"):
        return description
    if group.global_ranks_in_group:
        return f"group {group.group_id}" if group.group_id.isdigit() else "local group"
    return "default" if group.group_id == "0" else str(group.group_id)


def _skip_flight_recorder() -> None:
    """torch's recorder slows small calls, and keeps something of every group for ever. So it has to be asked for."""
    if not (os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")):
        getattr(c10d, "_FR_SELF_RECORDING_BACKENDS", set[str]()).add("towline")


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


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
