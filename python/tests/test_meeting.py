"""How a group's processes meet in a store, and what they refuse to take from it. Threads stand in for them."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from datetime import timedelta

import pytest
import torch.distributed as dist

from towline import _worlds
from towline._meeting import MeetingError, Member, _Meeting, meet, ranks_in_words


def come(store, rank, size, word="", seconds=30.0, **more) -> list[str]:
    own = Member(size, {"word": f"{word}{rank}"}, **{"host": f"host{rank // 2}", "node": str(rank // 2)} | more)
    return [each.offer["word"] for each in meet(store, rank, own, timedelta(seconds=seconds))]


def sign_in_and_die(store, rank, size, **more) -> _Meeting:
    meeting = _Meeting(store, rank, Member(size, {"word": "dead"}, **more), timedelta(seconds=30))
    meeting._sign_in(store.get("towline/round").decode())
    return meeting


def test_nothing_of_an_earlier_attempt_is_taken() -> None:
    store = dist.HashStore()
    for attempt in "abc":
        with ThreadPoolExecutor() as threads:
            others = [threads.submit(come, store, rank, 3, attempt) for rank in (1, 2)]
            assert not wait(others, 0.02).done
            heard = [come(store, 0, 3, attempt), *(each.result() for each in others)]
        assert heard == [[f"{attempt}{rank}" for rank in range(3)]] * 3
    with pytest.raises(MeetingError, match="rank 0 has not come"):
        come(store, 1, 3, "d", seconds=0.05)


def test_a_worker_that_its_agent_has_replaced_is_not_taken() -> None:
    store = dist.HashStore()
    with ThreadPoolExecutor() as threads:
        # Another job's torchrun on the same host has had no restart.
        first = threads.submit(come, store, 0, 3, host="host", agent="another")
        sign_in_and_die(store, 1, 3, host="host", agent="one", attempt=0)
        threads.submit(come, store, 2, 3, host="host", agent="one", attempt=1)
        assert not wait([first], 0.2).done
        come(store, 1, 3, host="host", agent="one", attempt=1)
    assert first.result() == ["0", "1", "2"]


def test_a_rank_that_gave_up_is_awaited_again() -> None:
    store = dist.HashStore()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(come, store, 0, 3)
        store.wait(["towline/round"])
        with pytest.raises(MeetingError, match="rank 2 has not come"):
            come(store, 1, 3, "early ", seconds=0.05)
        threads.submit(come, store, 2, 3)
        assert not wait([first], 0.1).done
        assert come(store, 1, 3) == first.result() == ["0", "1", "2"]


def test_those_who_came_learn_who_did_not(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("GROUP_WORLD_SIZE", "3")
    monkeypatch.setenv("WORLD_SIZE", "6")
    store = dist.HashStore()
    missing = "ranks 2-5 have not come to the group's store, and no worker has come from torchrun's node 1, 2"
    with ThreadPoolExecutor() as threads:
        second = threads.submit(come, store, 1, 6, host="\x1b[2J")
        with pytest.raises(MeetingError, match=missing):
            come(store, 0, 6, seconds=0.5)
        with pytest.raises(MeetingError, match=missing) as raised:
            second.result()
    assert "'host0'" in str(raised.value) and "\x1b" not in str(raised.value)


@pytest.mark.parametrize("second_s_size", [2, 3])
def test_rank_0_stays_until_its_answer_has_been_read(second_s_size: int) -> None:
    store = dist.HashStore()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(come, store, 0, 2)
        slow = sign_in_and_die(store, 1, second_s_size)
        store.wait([f"towline/{store.get('towline/round').decode()} answer"])
        assert not wait([first], 0.1).done
        second = threads.submit(slow.attend)
    for each in (first, second):
        if second_s_size == 2:
            assert len(each.result()) == 2
        else:
            assert "size is 3 for rank 1 (process" in str(each.exception())


def test_another_release_s_entry_is_named() -> None:
    store = dist.HashStore()
    with ThreadPoolExecutor() as threads:
        first = threads.submit(come, store, 0, 2)
        store.set(f"towline/{store.get('towline/round').decode()} 1", json.dumps({"socket": "old"}))
        assert "another release" in str(first.exception())


def test_ranks_are_listed_in_runs() -> None:
    assert [ranks_in_words(each) for each in ([3], [0, 2, 3, 4, 9])] == ["rank 3", "ranks 0, 2-4, 9"]


@pytest.mark.parametrize(
    ("seats", "started", "obstacle"),
    [
        ([("a", 1, 2), ("a", 0, 2)], False, ""),
        ([("a", 0, 2), None], False, "is no rank of mpirun or srun"),
        ([("a", 0, 2), ("b", 1, 2)], False, "is in another MPI job"),
        ([("a", 0, 2), ("a", 1, 2)], True, "have not proved"),
        ([("a", 0, 3), ("a", 1, 3)], False, "starts on all 3 ranks"),
        ([("a", 0, 2), ("a", 0, 2)], False, "starts on all 2 ranks"),
        ([("a", 0, 1)], False, "needs no MPI"),
    ],
)
def test_mpi_is_started_only_for_a_whole_job(seats, started: bool, obstacle: str) -> None:
    found = _worlds._obstacle_to_mpi([Member(len(seats), {"seat": each, "started": started}) for each in seats])
    assert obstacle in found and bool(found) == bool(obstacle)
