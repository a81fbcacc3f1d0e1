"""Every rank of one job runs these tests, in step. `import torch` takes seconds, so they share the job."""

import faulthandler
import os
from collections.abc import Iterator
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """After a failure the ranks may be out of step, and the job may not live to print its summary."""
    if report.failed:
        os.write(2, f"\nFAILED on rank {os.environ.get('RANK')}: {report.nodeid}\n{report.longreprtext}\n".encode())


@pytest.fixture(autouse=True)
def default_group() -> Iterator[None]:
    torch.set_num_threads(1)
    if not dist.is_initialized():
        dist.init_process_group("towline", timeout=timedelta(seconds=60))
    faulthandler.dump_traceback_later(float(os.environ.get("SECONDS_PER_TEST", 90)), exit=True, file=2)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def rank(default_group: None) -> int:
    return dist.get_rank()


@pytest.fixture
def size(default_group: None) -> int:
    return dist.get_world_size()


@pytest.fixture
def gpu(rank: int) -> torch.device:
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.cuda.set_device(rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request: pytest.FixtureRequest) -> torch.device:
    chosen: torch.device = request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("cpu")
    return chosen
