"""Makes the backend of each group that torch creates."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from towline import _derived, _process, _worlds
from towline._worlds import Place

if TYPE_CHECKING:
    from towline._backend import Backend, WeakWorld

_lock = threading.Lock()
# The worlds that the subgroups of another backend's default group have found, by that group's store.
_found: WeakKeyDictionary[dist.Store, dict[str, WeakWorld]] = WeakKeyDictionary()


def create_backend(group: Any) -> Backend:
    """torch calls this on the members of a new group."""
    _skip_flight_recorder()
    _derived.adapt_shrink_group()
    if getattr(group, "enable_reconfigure", False):
        return _unconfigured(group)
    # torch puts a prefix for the device on the group's store, and for a subgroup that is a prefix on the default one's.
    store: Any = getattr(group.store, "underlying_store", None)
    parent: Any = getattr(store, "underlying_store", None)
    is_subgroup = group.global_ranks_in_group and dist.is_initialized() and parent is c10d._get_default_store()
    if not is_subgroup:
        return _at(_worlds.find(group.store, group.group_rank, group.group_size, group.timeout, {}), group)
    if default := _derived.backend_in(c10d._get_default_group()):
        return _subgroup_of(default, group)
    return _at(_place_in_other_backend(group, _found.setdefault(parent, {})), group)


def _unconfigured(group: Any) -> Backend:
    made: Backend = _process.load_backend().Backend(group.group_rank, group.group_size, group.timeout)
    _process.note_world()
    return made


def _at(place: Place, group: Any) -> Backend:
    title = _title(group)
    place.log(title)
    ranks = group.global_ranks_in_group
    made: Backend = _process.backend().Backend(place.world, place.members, place.name, title, group.timeout, ranks)
    return made


def _subgroup_of(default: Backend, group: Any) -> Backend:
    title = _title(group)
    made = default.subgroup(group.global_ranks_in_group, title, group.timeout)
    reason = "is a channel of the default group's world, because it is a subgroup of that"
    _worlds.log_choice(default.rank(), title, group.group_size, reason)
    return made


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
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
