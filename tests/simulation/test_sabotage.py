"""The checker can fail: with one safeguard taken out of production code, some seed breaks just that guarantee."""

from itertools import count

import pytest

from pipeline.simulation.seeds import SeedError, check, simulation_of

_SERIALS = count()

SABOTAGE = {
    "a stale view is trusted": (2, {"cluster.state.State.incompleteness": lambda *_: ""}),
    "replacements are not waited for": (
        3,
        {"actuator.launches.Launches._lack": lambda *_: "", "actuator.room.Room.find": lambda _, pod, to: pod.node},
    ),
    "budgets are ignored": (
        4,
        {f"{user}.allowed_disruptions": lambda *_: 100 for user in ("planning.allowances", "actuator.machine")},
    ),
    "all replicas may go at once": (6, {"actuator.successors.Successors.take_turn": lambda *_: ""}),
    "decisions depend on more than the log": (
        10,
        {"planning.arbiter.show_consolidation": lambda *_: str(next(_SERIALS))},
    ),
}


def first_failure():
    for seed in range(1, 100):
        try:
            check(simulation_of(seed), seed)
        except SeedError as error:
            return seed, str(error)
    pytest.fail("no seed noticed")


@pytest.mark.parametrize(("guarantee", "patches"), SABOTAGE.values(), ids=SABOTAGE)
def test_a_broken_guarantee_is_caught_and_its_seed_named(guarantee, patches, monkeypatch):
    for target, replacement in patches.items():
        monkeypatch.setattr(f"pipeline.{target}", replacement)
    seed, message = first_failure()
    assert message.startswith(f"seed {seed}: guarantee {guarantee} is broken")
