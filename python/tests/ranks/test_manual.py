"""Runs the Python samples of the README and the manual, as they stand there."""

import re
from pathlib import Path

import pytest
import torch.distributed as dist

ROOT = Path(__file__).parents[3]
SAMPLES = {
    f"{page.name}:{number}": sample
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))
    for number, sample in enumerate(re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.M | re.S), 1)
}


def test_the_samples_are_found() -> None:
    assert "pytorch.md:1" in SAMPLES


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_runs(name: str) -> None:
    if "init_process_group" in SAMPLES[name]:
        dist.destroy_process_group()
    exec(compile(SAMPLES[name], name, "exec"), {"__name__": "__main__"})
    if dist.is_initialized():
        assert "towline" in dist.get_backend_config()
        dist.destroy_process_group()
