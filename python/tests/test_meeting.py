"""How workers meet in a store, and what they refuse to take from it. Threads stand in for the workers."""

import socket
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta
from pathlib import Path

import pytest
import torch.distributed as dist

from towline import _adoption, _daemons
from towline._meeting import Meeting, Worker, ranks_in_words


def meeting(store, rank, size, attempt="", seconds=30.0, host=None) -> Meeting:
    own = Worker(f"{attempt}{rank}", host or f"host{rank // 2}", "network", str(rank // 2), [])
    return Meeting(store, rank, size, own, timedelta(seconds=seconds))


def test_nothing_of_an_earlier_attempt_is_taken() -> None:
    store = dist.HashStore()
    for attempt in "abc":
        with ThreadPoolExecutor() as threads:
            answers = [threads.submit(meeting(store, rank, 3, attempt).attend) for rank in (1, 2)]
            first = meeting(store, 0, 3, attempt)
            workers = first.gather()
            for worker in workers:
                first.answer(worker, [attempt])
        assert [worker.socket for worker in workers] == [f"{attempt}{rank}" for rank in range(3)]
        assert [answer.result() for answer in answers] == [[attempt]] * 2
    with pytest.raises(OSError, match="rank 0, on the first node, has not called"):
        meeting(store, 1, 3, "d", seconds=0.05).attend()


def test_a_worker_that_its_agent_has_replaced_is_not_taken() -> None:
    store = dist.HashStore()

    def sign_in(rank: int, attempt: int) -> None:
        own = Worker(f"{rank} of attempt {attempt}", "host", "network", "1", [], attempt)
        with pytest.raises(OSError):
            Meeting(store, rank, 3, own, timedelta(0)).attend()

    with ThreadPoolExecutor() as threads:
        gathering = threads.submit(meeting(store, 0, 3).gather)
        store.wait(["towline/round"])
        sign_in(1, attempt=0)
        sign_in(2, attempt=1)
        assert not wait([gathering], 0.2).done
        sign_in(1, attempt=1)
    assert [worker.socket for worker in gathering.result()] == ["0", "1 of attempt 1", "2 of attempt 1"]


def test_those_who_came_learn_who_did_not(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GROUP_WORLD_SIZE", "3")
    store = dist.HashStore()
    missing = "ranks 2-5 have not called init_process_group, and no worker has come from torchrun's node 1, 2"
    first = meeting(store, 0, 6, seconds=0)
    with pytest.raises(OSError, match="ranks 1-5 have not called"):
        first.gather()
    with pytest.raises(OSError, match=missing) as raised:
        meeting(store, 1, 6, seconds=0.05, host="\x1b[2J").attend()
    assert "'host0'" in str(raised.value) and "\x1b" not in str(raised.value)


def test_rank_0_stays_until_its_refusal_has_been_read() -> None:
    store = dist.HashStore()
    first, second = meeting(store, 0, 2), meeting(store, 1, 2, seconds=0)
    with ThreadPoolExecutor() as threads:
        gathering = threads.submit(first.gather)
        store.wait(["towline/round"])
        with pytest.raises(OSError, match="has not called"):
            second.attend()
        gathering.result()
        refusing = threads.submit(first.call_off, "no room")
        store.wait(["towline/answer 1"])
        assert not wait([refusing], 0.1).done
        with pytest.raises(OSError, match="no room"):
            second.attend()
        refusing.result(timeout=1)


def test_ranks_are_listed_in_runs() -> None:
    assert [ranks_in_words(each) for each in ([3], [0, 2, 3, 4, 9])] == ["rank 3", "ranks 0, 2-4, 9"]


def test_two_machines_with_one_name_are_refused() -> None:
    with pytest.raises(OSError, match=r"ranks 0 and 2 are on different machines.*'same'"):
        _adoption._nodes_of([Worker("", "same", network, "", []) for network in "aab"])


@pytest.fixture
def invited(tmp_path: Path):
    """A daemon that prints its arguments, and a right invitation for it."""
    (tmp_path / "orted").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "orted").chmod(0o700)
    with socket.create_server(("127.0.0.1", 0)) as server:
        uri = f"77.0;tcp://127.0.0.1:{server.getsockname()[1]}"
        yield str(tmp_path / "mpirun"), {"release": "4", "job": "77", "number": "1", "count": "2", "uri": uri}


def test_a_daemon_gets_the_known_fields_alone(invited) -> None:
    mpirun, invitation = invited
    daemon = _daemons.start_daemon(mpirun, invitation | {"plm_rsh_agent": "another program"}, {})
    while daemon.running():
        pass
    assert daemon.output().split("--mca ")[1:] == [
        "ess env ",
        "ess_base_jobid 77 ",
        "ess_base_vpid 1 ",
        "ess_base_num_procs 2 ",
        f"orte_hnp_uri {invitation['uri']}\n",
    ]
    daemon.end()


@pytest.mark.parametrize("field", ["release", "job", "number", "count", "uri", "nodes"])
@pytest.mark.parametrize("form", ["{} --mca x y", "{}\n", "--{}", "{};true", "$(true){}"])
def test_a_field_in_another_form_is_refused(invited, field: str, form: str) -> None:
    mpirun, invitation = invited
    with pytest.raises(OSError, match="no Towline worker would put there"):
        _daemons.start_daemon(mpirun, invitation | {field: form.format(invitation.get(field, "a,b@0(2)"))}, {})


def test_a_launcher_that_ignores_signals_is_ended() -> None:
    stubborn = _daemons.Process(["sh", "-c", "trap '' TERM; echo ready; sleep 100"], {})
    while "ready" not in stubborn.output():
        pass
    stubborn.end()
    assert stubborn._process.returncode == -9
