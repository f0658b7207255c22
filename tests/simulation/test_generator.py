import pytest

from pipeline.model.control import Unreadable
from pipeline.model.nodes import Node
from pipeline.model.pods import Pod
from pipeline.simulation.filters import Filters
from pipeline.simulation.generator import PROFILES, generate
from pipeline.simulation.manifests import NOW
from pipeline.simulation.world import World


@pytest.mark.parametrize("profile", PROFILES)
def test_the_scheduler_would_have_let_every_generated_pod_onto_its_node(profile):
    world = World(generate(profile, 12, seed=3).objects(), NOW)
    filters = Filters(world)
    assert len(world.all(Node)) == 12
    assert not world.all(Unreadable)
    bound = [pod for pod in world.all(Pod).values() if pod.node]
    assert len(bound) > 3 * 12
    for pod in bound:
        world.update(pod, node="")
        assert filters.objections(pod, pod.node) == [], pod.key
        world.put(pod)


def test_a_seed_gives_one_cluster():
    assert generate("mixed", 8, seed=1) == generate("mixed", 8, seed=1) != generate("mixed", 8, seed=2)
