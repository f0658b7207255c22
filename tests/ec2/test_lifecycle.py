"""Which nodes must go, and which of them may be forced."""

import pytest
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import HOUR, MINUTE, NEVER
from pipeline.model.control import Notice, Settings, Unreadable
from pipeline.model.nodes import Condition, Node, NodeClaim
from pipeline.model.pools import NodeClass, NodePool
from pipeline.model.selectors import Requirement, Taint
from pipeline.planning.lifecycle import drift_of, retirements

NOW = 10_000 * HOUR
POOL = NodePool("general", node_class="EC2NodeClass/default", template_hash="p1")
CLASS = NodeClass("EC2NodeClass/default", spec_hash="c1")
MARKS = {names.LAUNCH: "new-1", names.POOL_HASH: "p1", names.CLASS_HASH: "c1"}
GRACE = replace(POOL, termination_grace_period=HOUR)


def node(name="a", marks=MARKS, age=HOUR, **fields):
    return Node(
        name,
        labels={names.POOL: "general", names.ZONE: "z1"},
        provider_id=name,
        created=NOW - age,
        marks=marks,
        **fields,
    )


def sick(name="a", condition="Ready", lasting=31 * MINUTE):
    return node(name, problems=(Condition(condition, "False", NOW - lasting),))


def judged(*objects, provider="ec2"):
    found = retirements(State.of([Settings(provider=provider), POOL, CLASS, *objects]), NOW)
    return [
        (each.reason, each.forced, each.deadline if each.deadline == NEVER else each.deadline - NOW) for each in found
    ]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([node()], None),
        ([node(), replace(POOL, template_hash="p2")], ("Drifted", False, NEVER)),
        ([node(), replace(GRACE, template_hash="p2")], ("Drifted", False, HOUR)),
        ([node(), replace(POOL, requirements=(Requirement(names.ZONE, "In", ("z2",)),))], ("Drifted", False, NEVER)),
        ([node(), replace(POOL, requirements=(Requirement("topology.ebs.csi.aws.com/zone", "In", ("z1",)),))], None),
        ([node(), replace(CLASS, spec_hash="c2")], ("Drifted", False, NEVER)),
        ([node(), replace(POOL, deleting=True)], ("Drifted", False, NEVER)),
        ([node(), replace(POOL, deleting=True), Unreadable("NodePool/general", "bad")], None),
        ([node(), Notice("a", "Drifted", "image")], ("Drifted", False, NEVER)),
        ([node(age=719 * HOUR)], None),
        ([node(age=9000 * HOUR)], ("Expired", False, NEVER)),
        ([node(age=720 * HOUR), GRACE], ("Expired", False, HOUR)),
        ([node(age=721 * HOUR - MINUTE), GRACE], ("Expired", True, MINUTE)),
        ([node(marks=MARKS | {names.EXPIRE_AFTER: str(2 * HOUR)}), replace(GRACE, expire_after=1)], None),
        ([node(marks=MARKS | {names.EXPIRE_AFTER: "soon"}, age=9000 * HOUR)], None),
        ([node(), NodeClaim("c", provider_id="a", created=NOW - HOUR, expire_after=HOUR)], ("Expired", False, NEVER)),
        ([sick()], ("Unhealthy", False, NEVER)),
        ([sick(lasting=29 * MINUTE)], None),
        ([sick(condition="AcceleratedHardwareReady", lasting=11 * MINUTE)], ("Unhealthy", False, NEVER)),
        ([sick(condition="DiskPressure")], None),
        ([node(), Notice("a", "Interrupted", "maintenance")], ("Interrupted", False, NEVER)),
        ([node(deleted=NOW), Notice("a", "Interrupted", "spot", NOW + MINUTE)], ("Interrupted", True, MINUTE)),
        ([node(deleted=NOW, age=9000 * HOUR)], ("Deleted", True, NEVER)),
        ([node(deleted=NOW - MINUTE), GRACE], ("Deleted", True, 59 * MINUTE)),
        ([node(), NodeClaim("c", provider_id="a", deleted=NOW)], ("Deleted", True, NEVER)),
        ([node(marks={}, deleted=NOW, age=9000 * HOUR)], None),
    ],
)
def test_the_most_pressing_reason_and_how_hard_it_is_pressed(objects, expected):
    assert judged(*objects) == ([expected] if expected else [])


def test_no_node_is_repaired_while_more_than_a_fifth_of_its_pool_is_unhealthy():
    pool = [*(node(f"well-{n}") for n in range(8)), sick("a"), sick("b")]
    assert len(judged(*pool)) == 2
    assert judged(*pool, sick("well-0", lasting=MINUTE)) == []


def test_nodes_of_one_pool_are_judged_by_their_own_labels_and_hashes():
    elsewhere = replace(node("b"), labels={names.POOL: "general", names.ZONE: "z2"})
    pool = replace(POOL, requirements=(Requirement("topology.ebs.csi.aws.com/zone", "In", ("z1",)),))
    nodes = [node("c", marks=MARKS | {names.CLASS_HASH: "c0"}), node("a"), elsewhere]
    assert [each.node for each in retirements(State.of([Settings(provider="ec2"), pool, CLASS, *nodes]), NOW)] == [
        "b",
        "c",
    ]


def test_other_providers_leave_more_to_others():
    nodes = [node("a", marks={}, deleted=NOW), node("b", age=9000 * HOUR)]
    assert judged(*nodes, provider="simulated") == [("Deleted", True, NEVER)]
    assert judged(*nodes, provider="karpenter") == []


def test_an_expired_node_says_how_long_it_is_overdue():
    [retirement] = retirements(State.of([Settings(provider="ec2"), POOL, node(age=723 * HOUR)]), NOW)
    assert retirement.message == "it expired 3 h ago, at the age of 30 d"


def test_drift_names_the_requirement_label_or_taint():
    taint = Taint("gpu", "NoSchedule")
    assert drift_of(replace(POOL, taints=(taint,)), node(taints=(taint,))) == ""
    assert "gpu:NoSchedule" in drift_of(replace(POOL, taints=(taint,)), node())
    assert "sets team=a, and the node has no such label" in drift_of(replace(POOL, labels={"team": "a"}), node())
    assert "zone=z1" in drift_of(replace(POOL, requirements=(Requirement(names.ZONE, "NotIn", ("z1",)),)), node())
