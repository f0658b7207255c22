"""The simulation's scheduler, against cases worked out from kube-scheduler's formulas."""

from random import Random

import numpy as np
import pytest

from pipeline.model import names
from pipeline.model.nodes import Node
from pipeline.model.pods import HostPort, Placement, Pod, PodTerm, Shape, Spread
from pipeline.model.selectors import Requirement, Taint
from pipeline.model.volumes import AttachLimits, Volume, VolumeClaim
from pipeline.simulation.scheduler import Scheduler, nodes_to_score
from pipeline.simulation.world import World

WEB = (Requirement("app", "In", ("web",)),)
APART = Placement(anti_affinity=(PodTerm(names.HOSTNAME, WEB, ("shop",)),))
SPREAD = Placement(spreads=(Spread(names.ZONE, WEB, 1),))
PORT = Placement(host_ports=(HostPort(80),))


def node(name, zone="a", *taints):
    room = {names.CPU: 1000, names.MEMORY: 1000, names.PODS: 10}
    return Node(name, labels={names.HOSTNAME: name, names.ZONE: zone}, allocatable=room, taints=taints)


def pod(name, on="", cpu=100, memory=100, app="web", kind="Job", placement=Placement(), **fields):  # noqa: B008
    requests = (names.CPU, cpu), (names.MEMORY, memory), (names.PODS, 1)
    return Pod(f"shop/{name}", name, Shape("shop", f"{kind}/{app}", requests, (("app", app),), placement), on, **fields)


def soft(key):
    return Taint(key, names.PREFER_NO_SCHEDULE)


def scores(objects, incoming):
    scheduler = Scheduler(World(objects, 0), Random(0))
    return list(scheduler.scores(incoming.shape, np.arange(len(scheduler.filters.nodes))))


def test_emptier_and_more_balanced_nodes_score_higher():
    objects = [node("empty"), node("even"), node("uneven"), pod("a", "even", 400, 400), pod("b", "uneven", 650, 150)]
    assert scores(objects, pod("new")) == [300 + 90 + 100, 300 + 50 + 100, 300 + 50 + 75]


def test_soft_taints_are_normalised_by_the_worst_feasible_node():
    clean, one, two = node("clean"), node("one", "a", soft("x")), node("two", "a", soft("x"), soft("y"))
    assert scores([clean, one], pod("new")) == [190 + 300, 190]
    assert scores([clean, one, two], pod("new")) == [190 + 300, 190 + 150, 190]


def test_replicas_are_spread_by_default():
    objects = [node("same"), node("zone"), node("far", "b"), pod("a", "same", 0, 0, kind="ReplicaSet")]
    # Crowding is 6 + ln 5 + ln 4, 6 + ln 4 and 6, rounded to 9, 7 and 6.
    assert scores(objects, pod("new", kind="ReplicaSet")) == [490 + 2 * 66, 490 + 2 * 88, 490 + 2 * 100]


def test_only_some_nodes_of_a_large_cluster_are_scored():
    assert [nodes_to_score(count) for count in (150, 700, 5000, 9000)] == [100, 315, 500, 450]
    names_ = [f"n{number}" for number in range(200)]
    others = [pod(name, name, 500, 500) for name in names_ if name != "n150"]
    scheduler = Scheduler(World([*map(node, names_), *others], 0), Random(0))
    assert [scheduler.choose(pod("new")) == "n150" for _ in range(4)] == [False, True, False, True]


DISKS = [
    *(VolumeClaim(f"shop/{name}", name) for name in "xy"),
    *(Volume(name, "csi", ((Requirement(names.ZONE, "In", ("a",)),),)) for name in "xy"),
]


@pytest.mark.parametrize(
    ("present", "incoming", "objections"),
    [
        ([pod("a", "n", cpu=950, terminating=True)], pod("new"), ["cpu"]),
        ([pod("a", "n", cpu=950, phase="Finished")], pod("new"), []),
        ([node("n", "a", Taint("k", names.NO_SCHEDULE))], pod("new"), ["taints"]),
        ([pod("a", "n")], pod("new", app="db", placement=APART), ["anti-affinity"]),
        ([pod("a", "n", app="db", placement=APART)], pod("new"), ["others' anti-affinity"]),
        ([pod("a", "n")], pod("new", placement=SPREAD), [f"spread over {names.ZONE}"]),
        ([pod("a", "n", terminating=True)], pod("new", placement=SPREAD), []),
        ([pod("a", "n", placement=PORT)], pod("new", placement=PORT), ["host ports"]),
        ([pod("a", "other")], pod("new", placement=Placement(affinity=APART.anti_affinity)), ["affinity"]),
        ([], pod("new", placement=Placement(affinity=APART.anti_affinity)), []),
        ([*DISKS, node("n", "c")], pod("new", claims=("shop/x",)), ["volume topology"]),
        (
            [*DISKS, AttachLimits("n", {"csi": 1}), pod("a", "n", claims=("shop/y",))],
            pod("new", claims=("shop/x",)),
            ["attach limit"],
        ),
    ],
)
def test_filters(present, incoming, objections):
    scheduler = Scheduler(World([node("n"), node("other", "b"), *present], 0), Random(0))
    assert scheduler.filters.objections(incoming, "n") == objections
