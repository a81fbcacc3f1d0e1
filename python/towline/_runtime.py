"""The process's one runtime. It outlives destroy_process_group, because MPI cannot be started twice."""

from __future__ import annotations

import importlib
import multiprocessing
import multiprocessing.util
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from types import FrameType, ModuleType
from typing import TYPE_CHECKING

import torch

from towline import _mpi
from towline._build import TORCH_VERSION

if TYPE_CHECKING:
    from towline._backend import Runtime

_runtime: Runtime | None = None
_job = ""
# Names the place in an MPI job that a process has taken, for its children to see.
_TAKEN = "_TOWLINE_PLACE_TAKEN"


def check_torch_version() -> None:
    """torch has no stable C++ interface for backends. Its CPU and CUDA builds of one version share one."""
    if torch.__version__.partition("+")[0] != TORCH_VERSION.partition("+")[0]:
        raise ImportError(
            f"towline was built for torch {TORCH_VERSION}, but this is torch {torch.__version__}. Install that "
            "torch, or build Towline again:\n"
            "  pip install --no-cache-dir --no-deps --force-reinstall <its folder or git URL>\n"
            "Add --no-build-isolation if torch comes through PYTHONPATH, as from a cluster's module"
        )


def started() -> bool:
    return _runtime is not None


def place_is_taken() -> bool:
    """Whether an ancestor is the rank that this process's MPI variables describe."""
    return _runtime is None and os.environ.get(_TAKEN) == _place()


def _place() -> str:
    return f"{os.environ.get('PMIX_NAMESPACE')} {os.environ.get('PMIX_RANK')}"


def start() -> Runtime:
    """Starts the runtime if need be, together with every other rank."""
    global _runtime, _job
    if _runtime is None:
        check_torch_version()
        _mpi.load()
        from towline._backend import Runtime

        _runtime = Runtime()
        os.environ[_TAKEN] = _place()
        _before_threads_are_joined(_release_threads)
        if multiprocessing.parent_process() and multiprocessing.get_start_method() != "spawn":
            multiprocessing.util.Finalize(None, _end_forked_worker, exitpriority=0)
        _job = _agree_on_a_name(_runtime)
    return _runtime


def job() -> str:
    """A name that the ranks of this runtime have in common, and no other process. MPI's own names repeat."""
    return _job


def _agree_on_a_name(runtime: Runtime) -> str:
    name = torch.tensor(list(secrets.token_bytes(12)), dtype=torch.uint8, device="cpu")
    setup = runtime.group(list(range(runtime.size)), "job name", "", timedelta(minutes=10))
    setup.broadcast(name, 0).wait()  # type: ignore[attr-defined]
    return bytes(name.tolist()).hex()


def running() -> Runtime:
    if _runtime is None:
        raise RuntimeError('towline is not running: call torch.distributed.init_process_group("towline") first')
    return _runtime


def backend() -> ModuleType:
    running()
    return sys.modules["towline._backend"]


def leave_interpreter() -> None:
    """Gives running callbacks some seconds to return, fewer after an uncaught exception, and starts no more."""
    from towline import _backend

    failing = hasattr(sys, "last_value")
    _backend.leave_interpreter(1.0 if failing else 30.0)


def _before_threads_are_joined(handler: Callable[[], None]) -> None:
    """Python joins its threads before it runs the handlers of atexit."""
    with suppress(RuntimeError):  # It is joining them already.
        # These handlers run in reverse, and this module's joins the threads of every executor.
        importlib.import_module("concurrent.futures.thread")
        threading._register_atexit(handler)  # type: ignore[attr-defined]


def _release_threads() -> None:
    """After an uncaught exception, a thread that waits for a peer would keep this rank alive, and the job with it."""
    if not _main_thread_failed():
        return
    from towline import _backend

    if "mpi4py.MPI" in sys.modules:
        # If mpi4py has started MPI, it would finalize it, and so wait for the peers.
        importlib.import_module("mpi4py.run").set_abort_status(1)
    threads = [each for each in threading.enumerate() if not each.daemon and each is not threading.current_thread()]
    deadline = time.monotonic() + 1
    while any(each.is_alive() for each in threads):
        if time.monotonic() > deadline:
            with suppress(AttributeError, OSError, ValueError):
                sys.stdout.flush()
            _backend.release_threads()
            return
        time.sleep(0.01)


def _main_thread_failed() -> bool:
    # multiprocessing catches a worker's exception, and has only a status left when it joins the threads.
    frame: FrameType | None = sys._getframe()
    while frame:
        if frame.f_code.co_name == "_bootstrap" and "exitcode" in frame.f_locals:
            return bool(frame.f_locals["exitcode"])
        frame = frame.f_back
    # Prompts and test runners also record the exceptions that they survive.
    traceback = getattr(sys, "last_traceback", None)
    return traceback is not None and traceback.tb_frame.f_back is None and not hasattr(sys, "ps1")


def _end_forked_worker() -> None:
    """multiprocessing ends such a worker with _exit, which skips the exit handler that delivers its last sends."""
    if sys.exc_info()[1] is None:
        leave_interpreter()
        running().shutdown()
