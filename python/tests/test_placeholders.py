"""The launcher's variables let their holder join the job, so they pass only between processes of one user."""

import json
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import pytest

from towline import _placeholders

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as another user")
NOBODY = 65534


@contextmanager
def acting_as(user: int) -> Iterator[None]:
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


@pytest.mark.parametrize(("user", "heard"), [(0, b'{"OMPI_COMM_WORLD_RANK": "0"}\n'), (NOBODY, b"")])
def test_a_placeholder_tells_its_own_user_alone(user: int, heard: bytes) -> None:
    name = f"towline-test-{secrets.token_hex(8)}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(30)
        listener.bind("\0" + name)
        with acting_as(user):
            listener.listen()
        command = [sys.executable, "-I", "-S", _placeholders.__file__, name]
        placeholder = subprocess.Popen(command, env={"OMPI_COMM_WORLD_RANK": "0"}, stderr=subprocess.PIPE)
        with listener.accept()[0] as link:
            assert link.recv(1000) == heard
    assert (b"another user" in placeholder.communicate(timeout=30)[1]) == (user == NOBODY)


def test_a_worker_takes_no_variables_from_another_user(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "environ", {"PATH": os.defpath})
    with socket.socket(socket.AF_UNIX) as stranger:

        def exchange(name: str) -> list[str]:
            with acting_as(NOBODY):
                stranger.connect("\0" + name)
            stranger.sendall(json.dumps({"PMIX_RANK": "0"}).encode() + b"\n")
            return [name]

        with pytest.raises(OSError, match="started no placeholder"):
            _placeholders.adopt("false", 0, exchange, timedelta(seconds=30))
    assert "PMIX_RANK" not in os.environ
