"""The frameworks' recipes under each launcher, and mpi4py beside Towline."""

import functools
import re
import sys
import tempfile
from pathlib import Path

import pytest
from jobs import HERE, ROOT, Command, free_port, has_slurm, mpirun, run, torchrun

RECIPES = ROOT / "examples/pytorch/recipes"
EARLY = HERE / "programs/early_mpi4py.py"
SRUN = [ROOT / "scripts/testbed/slurm", "srun", "--mpi=pmix", "-N1", "--ntasks-per-node=2", "-O", sys.executable]
OTHER_LAUNCHERS = [
    pytest.param(mpirun(2), id="mpirun", marks=pytest.mark.slow),
    pytest.param(SRUN, id="srun", marks=[pytest.mark.slow, has_slurm]),
]


def results(output: str) -> list[tuple[str, ...]]:
    return sorted(re.findall(r"rank (\d) of 2 on (\w+): \w+ ([-\d.]+)", output))


def run_recipe(launcher: Command, script: Path) -> list[tuple[str, ...]]:
    # The frameworks leave caches in the temporary folder, which `run` would blame on MPI.
    with tempfile.TemporaryDirectory() as scratch:
        return results(run([*launcher, script], seconds=200, TMPDIR=scratch))


@functools.cache
def gloos_weights(name: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "on_gloo.py")
        script.write_text((RECIPES / f"with_{name}.py").read_text().replace('"towline"', '"gloo"'))
        first, second = run_recipe(torchrun(2), script)
    assert first[1:] == second[1:] and first[1] == "gloo"
    return first[2]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", [pytest.param(torchrun(2), id="torchrun"), *OTHER_LAUNCHERS])
@pytest.mark.parametrize("name", ["trainer", "accelerate", "lightning"])
def test_a_recipe_gives_gloos_weights(name: str, launcher: Command) -> None:
    found = run_recipe(launcher, RECIPES / f"with_{name}.py")
    assert found == [(rank, "towline", gloos_weights(name)) for rank in "01"]


@pytest.mark.parametrize("launcher", OTHER_LAUNCHERS)
def test_mpi4py_may_be_imported_first(launcher: Command) -> None:
    assert results(run([*launcher, RECIPES / "with_mpi4py.py"])) == [(rank, "towline", "6.0") for rank in "01"]


@pytest.mark.slow
def test_workers_that_are_ranks_already_stay_so() -> None:
    agent = '"$0" -m torch.distributed.run --nnodes 2 --node-rank $OMPI_COMM_WORLD_RANK --master-port $1 "$2"'
    command = [*mpirun(2)[:-1], "sh", "-c", agent, sys.executable, free_port(), RECIPES / "with_mpi4py.py"]
    assert results(run(command)) == [(rank, "towline", "6.0") for rank in "01"]


@pytest.mark.slow
def test_torchft_outlives_a_killed_replica_and_heals_its_replacement() -> None:
    output = run([sys.executable, HERE / "programs/replicas.py"], seconds=240)
    assert sorted(re.findall(r"replica (\d) saw towline peer_lost", output)) == ["1", "2"]
    ends = sorted(re.findall(r"replica (\d) ended at (step \d+ with sum \S+) and loss (\S+)", output))
    assert [number for number, _, _ in ends] == ["1", "2", "3"]
    assert len({state for _, state, _ in ends}) == 1
    assert all(float(loss) < 1e-3 for _, _, loss in ends)


def test_an_exception_ends_a_job_that_mpi4py_started() -> None:
    assert "rank 1 gives up" in run([*mpirun(2), EARLY], succeeds=False, seconds=60)
