"""Lists outcomes for the report of `scripts/test-python -m gpu`. The ranks of a job list theirs too."""

import os

import pytest


def note(outcome: str, test: str, remark: str = "") -> None:
    if "GPU_OUTCOMES" not in os.environ:
        return
    expandable = "expandable_segments" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    with open(os.environ["GPU_OUTCOMES"], "a") as outcomes:
        outcomes.write(f"{outcome} {test.rpartition('/')[2]}{' with expandable_segments' * expandable}{remark}\n")


def pytest_runtest_logstart(nodeid: str) -> None:
    note("began", nodeid)


def pytest_runtest_logfinish(nodeid: str) -> None:
    note("ended", nodeid)


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if report.skipped and isinstance(report.longrepr, tuple):
        note("skipped", report.nodeid, f" ({report.longrepr[2].removeprefix('Skipped: ')})")
    elif report.failed or report.when == "call":
        note(report.outcome, report.nodeid)
