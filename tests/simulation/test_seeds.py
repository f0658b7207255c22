"""The whole flow under faults. `python -m benchmarks.seeds` runs more seeds, and traces one."""

import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from pipeline.cli.main import main
from pipeline.simulation.faults import CHANCES, INCIDENTS
from pipeline.simulation.seeds import check, simulation_of

BATCH = 100


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_every_guarantee_holds_under_every_fault(first):
    struck, evictions = set(), 0
    for seed in range(first, first + BATCH):
        check(simulation := simulation_of(seed), seed)
        struck.update(simulation.faults.struck)
        evictions += simulation.checker.evictions.total()
    assert struck == {*CHANCES, *INCIDENTS}
    assert evictions > 5 * BATCH


@pytest.mark.parametrize("seed", [439, 476, 757, 5656])
def test_a_removal_that_goes_wrong_starts_no_cycle(seed):
    """The scheduler strays from the plan, a type joins smaller than its elders, or a spread is uneven."""
    check(simulation_of(seed), seed)


def test_a_seed_gives_the_same_run_in_another_process():
    command = [sys.executable, "-m", "benchmarks.seeds", "--count", "5", "--trace"]
    first, second = (
        subprocess.run(command, env=os.environ | {"PYTHONHASHSEED": order}, capture_output=True, check=True).stderr
        for order in "12"
    )
    assert b"Evicted" in first
    assert first == second


def test_the_demo_shows_the_cost_falling_and_places_its_gpu_and_hugepages_pods():
    result = CliRunner().invoke(main, ["demo", "--nodes", "30"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    assert "a month (-" in result.stdout
    assert "needed GPUs: it runs on a gpu1." in result.stdout
    assert "needed hugepages-2Mi: it runs on a net1." in result.stdout
