"""Lists outcomes for the report of `scripts/test-python -m gpu`. The ranks of a job list theirs too."""

import os

import pytest


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    if "GPU_OUTCOMES" not in os.environ or (report.passed and report.when != "call"):
        return
    name = report.nodeid.rpartition("/")[2]
    if "expandable_segments" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        name += " with expandable_segments"
    if report.skipped and isinstance(report.longrepr, tuple):
        name += f" ({report.longrepr[2].removeprefix('Skipped: ')})"
    with open(os.environ["GPU_OUTCOMES"], "a") as outcomes:
        outcomes.write(f"{report.outcome} {name}\n")
