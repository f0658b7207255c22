"""`stowage plan` and `stowage explain`, from the command line to what they print."""

import json

import pytest
import ryaml
from click.testing import CliRunner

from pipeline.cli.main import main
from tests.pitfalls.situations import (
    EC2_CLASS,
    NOON,
    TYPE,
    TYPES,
    annotated,
    ec2_class,
    machine,
    node,
    one_of,
    overlay,
    pinned,
    pod,
    pool,
    write_files,
)
from tests.stack import run_stowage

PAGES = {"hugepages-2Mi": "21000Mi", "memory": "8Gi"}
SLACK = [pool(), node("held"), pinned("db-1", "held"), node("spare", 8), pod("web-1", "spare"), pod("giant", cpu="99")]
SNUG = [pool(), node("only"), pod("web-1", "only", "3")]


@pytest.fixture
def run(tmp_path):
    def invoke(objects, *arguments, types=TYPES, changed=None, status=0, **options):
        if changed is not None:
            (tmp_path / "changed.yaml").write_text("---\n".join(map(ryaml.dumps, changed)))
            arguments += ("--with", str(tmp_path / "changed.yaml"))
        result = CliRunner().invoke(main, [*arguments, *write_files(tmp_path, objects, types)], **options)
        assert result.exit_code == status, result.output or result.exception
        return result.stderr if status in (1, 2) else result.stdout

    return invoke


@pytest.fixture
def planned(run):
    return lambda objects, *arguments, **options: json.loads(run(objects, "plan", "-ojson", *arguments, **options))


def test_the_installed_command_prints_only_the_plan_on_stdout(tmp_path):
    process = run_stowage("plan", *write_files(tmp_path, SLACK), "-o", "json", timeout=600)
    document = json.loads(process.stdout)
    assert process.returncode == 0
    assert document["cluster"] == {"nodes": 2, "pods": 3}
    assert (document["costPerHour"]["before"], document["costPerHour"]["after"]) == (0.6, 0.2)
    assert 0 < document["costPerHour"]["floor"] <= 0.2
    [decision] = document["decisions"]
    assert (decision["round"], decision["reason"], decision["remove"]) == (1, "Underutilized", ["spare"])
    assert (decision["launch"], decision["moves"]) == ([], [{"pod": "default/web-1", "to": "held"}])
    assert [(kept["node"], kept["reason"]) for kept in document["kept"]] == [("held", "DoNotDisrupt")]
    assert [unplaced["pod"] for unplaced in document["unschedulable"]] == ["default/giant"]
    seconds = document["seconds"]
    assert 0 < seconds["load"] + seconds["sweep"] <= seconds["total"]


def test_every_output_tells_the_same_plan(run, planned):
    assert ryaml.loads(run(SLACK, "plan", "-o", "yaml")) | {"seconds": 0} == planned(SLACK) | {"seconds": 0}
    for output in ("table", "markdown", "html"):
        shown = run(SLACK, "plan", env={"STOWAGE_OUTPUT": output})
        assert "$292 a month (66.7%)" in shown
        assert "default/giant" in shown


def test_a_launch_carries_the_hugepages_sized_for_it(planned):
    on_demand = annotated(pool(zones="a"), {"stowage.sh/hugepages": "2Mi=50%"})
    [decision] = planned([on_demand, pod("train", requests=PAGES)])["decisions"]
    [launch] = decision["launch"]
    assert decision["moves"] == [{"pod": "default/train", "to": launch.pop("name")}]
    assert launch == {
        **{"nodePool": "general", "instanceType": "m.16", "zone": "a", "capacityType": "on-demand"},
        **{"pricePerHour": 0.8, "hugepages": {"hugepages-2Mi": "21000Mi"}},
    }


def test_rounds_cut_a_plan_short_and_workers_change_nothing(planned):
    objects = [pool(disruption={"budgets": [{"nodes": "2"}]})]
    objects += [obj for n in range(12) for obj in (node(f"node-{n}"), pod(f"web-{n}", f"node-{n}", "900m"))]
    whole = planned(objects, "--now", NOON)["decisions"]
    assert whole[-1]["round"] > 1
    assert planned(objects, "--now", NOON, "--workers", "2")["decisions"] == whole
    assert planned(objects, "--now", NOON, "--rounds", "1")["decisions"] == [d for d in whole if d["round"] == 1]


@pytest.mark.parametrize(
    ("now", "is_open"), [("2026-03-04T09:30:00Z", False), ("2026-03-04 09:30", False), ("2026-03-04T09:30+02:00", True)]
)
def test_now_decides_which_budgets_apply(planned, now, is_open):
    mornings = pool(disruption={"budgets": [{"nodes": "0", "schedule": "0 9 * * *", "duration": "1h"}]})
    assert bool(planned([mornings, node("empty")], "--now", now)["decisions"]) == is_open


def test_a_change_that_changes_nothing_passes(planned):
    changes = planned(SNUG, changed=[pool()])["changes"]
    assert changes == {"costPerHour": {"without": 0.2, "with": 0.2}, "drifted": [], "unplaced": [], "newlyPlaced": []}


def test_a_narrower_pool_shows_its_drift_and_its_cost(run, planned):
    narrower = [pool(requirements=[one_of(TYPE, "m.8")])]
    changes = planned(SNUG, changed=narrower)["changes"]
    assert changes["costPerHour"] == {"without": 0.2, "with": 0.4}
    assert [(drift["node"], TYPE in drift["message"]) for drift in changes["drifted"]] == [("only", True)]
    assert run(SNUG, "plan", changed=narrower).startswith("The change adds $146 a month\n")


@pytest.mark.parametrize(
    "changed",
    [pool(requirements=[one_of(TYPE, "m.2")]), pool(template={"taints": [{"key": "ml", "effect": "NoSchedule"}]})],
    ids=["too small", "tainted"],
)
def test_a_pod_on_a_drifted_node_that_finds_no_place_fails_the_check(run, planned, changed):
    unplaced = planned(SNUG, changed=[changed], status=3)["changes"]["unplaced"]
    assert [each["pod"] for each in unplaced] == ["default/web-1"]
    assert "leaves 1 pod without a place" in run(SNUG, "plan", "-o", "markdown", changed=[changed], status=3)


def test_a_pod_that_had_no_place_anyway_does_not_fail_the_check(planned):
    assert planned(SLACK, changed=[pool(weight=5)])["changes"]["unplaced"] == []


def test_a_changed_template_or_node_class_drifts_every_node(planned):
    on_ec2 = [pool(template={"nodeClassRef": EC2_CLASS}), ec2_class(), *SNUG[1:]]
    for changed in (pool(template={"nodeClassRef": EC2_CLASS, "expireAfter": "24h"}), ec2_class(userData="#!/bin/sh")):
        assert [drift["node"] for drift in planned(on_ec2, changed=[changed])["changes"]["drifted"]] == ["only"]


def test_a_change_that_cannot_be_understood_is_an_error(run):
    assert "plenty" in run(SNUG, "plan", changed=[pool(limits={"cpu": "plenty"})], status=1)
    assert "no NodePool" in run(SNUG, "plan", changed=[pod("stray")], status=1)


def test_the_overlay_that_explain_prints_gets_the_pod_a_node(run, planned):
    objects = [pool(), pod("train", requests=PAGES | {"hugepages-2Mi": "21000Mi", "hugepages-1Gi": "2Gi"})]
    shown = run(objects, "explain", "pod/default/train", types=[machine(16, 0.8)])
    printed_overlay, node_class = ryaml.loads_all(shown[shown.index("# 1.") :])
    assert "NodeOverlay=true" in shown
    assert node_class["spec"]["userData"].splitlines()[1:] == [
        "echo 2 > /sys/kernel/mm/hugepages/hugepages-1048576kB/nr_hugepages",
        "echo 10500 > /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages",
    ]
    changes = planned(objects, changed=[printed_overlay], types=[machine(16, 0.8)])["changes"]
    assert changes["newlyPlaced"] == ["default/train"]


def test_an_overlay_reprices_the_cluster(planned):
    changes = planned(SNUG, changed=[overlay("discount", priceAdjustment="-25%")])["changes"]
    assert (changes["costPerHour"]["with"], changes["drifted"]) == (0.15, [])


def test_explain_names_what_holds_a_node(run):
    shown = run(SLACK, "explain", "node/held")
    assert shown.startswith("node/held: ")
    assert "default/db-1" in shown


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["explain", "node/absent"], 1, "absent"),
        (["explain", "pod/default/absent"], 1, "default/absent"),
        (["explain", "pod/web-1"], 2, "pod/NAMESPACE/NAME"),
        (["plan", "--now", "yesterday"], 2, "not a time"),
        (["plan", "--rounds", "0"], 2, "--rounds"),
        (["plan", "--with", "absent.yaml"], 1, "absent.yaml"),
    ],
)
def test_a_mistake_gets_a_message(run, arguments, status, words):
    assert words in run(SLACK, *arguments, status=status)
