import pytest
from msgspec.structs import replace

from pipeline.actuator.waves import Candidate, next_wave
from pipeline.model import names
from pipeline.model.base import MINUTE, NEVER, SECOND
from pipeline.model.control import Notice, Pause, Settings, Shortage, Unreadable
from pipeline.model.decisions import Steering
from pipeline.model.events import Gone
from pipeline.model.pods import DaemonSet, DisruptionBudget, Placement, Pod, PodTerm, Shape
from pipeline.model.pools import NodePool
from pipeline.model.ports import ApiError, Instance, PermanentError, ShortageError
from pipeline.model.selectors import Requirement, Taint
from pipeline.model.volumes import Volume
from tests.actuator.bench import LAUNCH, Bench, machine

WEB = (Requirement("app", "In", ("web",)),)


def test_a_wave_takes_the_largest_and_the_rest_wait_until_those_are_bound():
    large, similar, small = (Candidate(None, None, size) for size in (0.5, 0.4, 0.01))
    planned = small._replace(for_launch=True)
    assert next_wave([small, similar, large], []) == [large, similar]
    assert next_wave([small], [large.rank]) == []
    assert next_wave([large, planned], []) == [planned]


def test_in_a_large_repack_only_the_targets_of_the_wave_at_hand_have_no_soft_taint():
    bench = Bench("a", "b", "spare", "other", "bystander")
    bench.workload("large", ["a"], cpu=8000)
    bench.workload("small", ["b"])
    open_at_eviction, evict = {}, bench.evict

    def noting(pod):
        open_at_eviction[pod.uid] = {"spare", "other", "bystander"} - bench.taints().keys()
        return evict(pod)

    bench.evict = noting
    bench.decide("a", to="spare")
    bench.decide(
        "b", to="other", steering=Steering(fill_last=("bystander", "other", "spare"), until=bench.now + MINUTE)
    )
    bench.run(20)
    assert open_at_eviction == {"large-0": {"spare"}, "small-0": {"other"}}
    bench.run(60)
    assert bench.taints() == {}


def test_large_pods_of_all_decisions_go_before_small_ones_and_after_every_taint():
    bench = Bench("a", "b", "later", "spare")
    bench.workload("small", ["a"])
    bench.workload("large", ["b"], cpu=8000)
    bench.starts_pods = False
    bench.decide("a")
    bench.decide("b", steering=Steering(draining_soon=("later",), until=bench.now + MINUTE))
    while not bench.evicted:
        bench.run(0.25)
    leaving, steered = [names.DISRUPTED], [names.DRAINING_SOON, names.FILL_LAST]
    assert bench.taints() == {"a": leaving, "b": leaving, "later": steered}
    bench.run(1)
    assert bench.evicted == ["large-0"]
    bench.starts_pods = True
    bench.run(60)
    assert bench.ends() == {"d1": ("done", ""), "d2": ("done", "")} and not bench.taints()


@pytest.mark.parametrize(("kind", "at_once"), [("ReplicaSet", 3), ("StatefulSet", 1)])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_workload_loses_its_share_over_all_decisions_and_waits_for_ready_successors(kind, at_once, crashes):
    bench = Bench("a", "b", "c", "spare")
    bench.workload("web", ["a", "b", "c"] * 3, kind=kind)
    bench.starts_pods = False
    for node in "abc":
        bench.decide(node)
    for _ in range(5):
        bench.run(2)
        bench.bind(ready=False)
        if crashes:
            bench.restart()
    assert len(bench.evicted) == at_once
    bench.starts_pods = True
    bench.run(20)
    assert len(bench.evicted) == 9 and sorted(bench.terminated) == ["id-a", "id-b", "id-c"]


def test_a_closed_budget_holds_only_its_own_pods_and_node():
    bench = Bench("a", "b", "spare")
    bench.workload("web", ["a"], cpu=8000)
    bench.workload("small", ["b"])
    bench.put(DisruptionBudget("ns/web", WEB, allowed=0))
    bench.decide("a", "b")
    bench.run(5)
    assert bench.evicted == ["small-0"]
    bench.run(130)
    phase, message = bench.ends()["d1"]
    assert phase == "failed" and "PodDisruptionBudget ns/web" in message
    assert bench.terminated == ["id-b"] and not bench.taints()


@pytest.mark.parametrize("obstacle", ["cpu", "anti-affinity"])
def test_no_pod_leaves_a_node_whose_largest_has_lost_its_room(obstacle):
    bench = Bench("a", "spare")
    bench.put(*(replace(n, labels=n.labels | {names.HOSTNAME: n.key}) for n in map(machine, ("a", "spare"))))
    apart = Placement(anti_affinity=(PodTerm(names.HOSTNAME, WEB, ("ns",)),))
    bench.workload("web", ["a", "spare"], cpu=9000 if obstacle == "cpu" else 4000, placement=apart)
    bench.workload("small", ["a"])
    bench.decide("a")
    bench.run(6)
    assert bench.ends() == {"d1": ("cancelled", "kept a: no other node has room for pod ns/web-0")}
    assert not bench.evicted and not bench.taints()


def test_nothing_is_evicted_until_the_replacement_and_its_daemons_are_ready():
    bench = Bench("a", "spare")
    bench.workload("web", ["a"])
    agent = Shape("ns", "DaemonSet/agent", ())
    bench.put(DaemonSet("ns/agent", agent), Pod("ns/agent-a", "agent-a", agent, "a"))
    bench.decide("a", to="new", launch=(replace(LAUNCH, requests={"nvidia.com/gpu": 1}),))
    starting = Taint("node.cloudprovider.kubernetes.io/uninitialized", names.NO_SCHEDULE)
    with_gpu = replace(machine("new"), allocatable=LAUNCH.allocatable | {"nvidia.com/gpu": 1})
    for node in (replace(with_gpu, ready=False), replace(with_gpu, taints=(starting,)), machine("new"), with_gpu):
        bench.put(node)
        bench.run(3)
        assert not bench.evicted
    bench.put(Pod("ns/agent-new", "agent-new", agent, "new"))
    bench.run(3)
    assert bench.ends() == {"d1": ("done", "")} and len(bench.launched) == 1


@pytest.mark.parametrize("stored_ticks", range(12))
def test_a_superseded_actuator_does_only_what_was_stored(stored_ticks):
    bench = Bench("a", "spare", "new")
    bench.workload("web", ["a"])
    bench.decide("a", launch=(LAUNCH,))
    bench.run(stored_ticks / 4)
    bench.is_stored = False
    bench.run(30)
    if flight := bench.state.ledger.flights.get("d1"):
        assert set(bench.launched) <= set(flight.requests.values())
        assert set(bench.evicted) <= flight.evicting.keys()
        assert not bench.terminated or flight.phase == "terminating"
    bench.is_stored = True
    bench.restart()
    bench.run(10)
    assert bench.state.ledger.ended["d1"][0] == "done"
    assert (len(set(bench.launched)), bench.evicted, bench.terminated) == (1, ["web-0"], ["id-a"])
    assert len(bench.state.ledger.evictions) == 1


def test_a_pin_during_the_launch_keeps_only_its_own_node():
    bench = Bench("a", "b", "spare")
    bench.workload("web", ["a"])
    bench.workload("db", ["b"])
    bench.decide("a", "b", launch=(LAUNCH,))
    bench.run(2)
    bench.put(replace(bench.node("b"), do_not_disrupt=True))
    bench.run(2)
    assert bench.taints() == {"a": [names.DISRUPTED]}
    bench.put(machine("new"))
    bench.run(20)
    assert (bench.evicted, bench.terminated) == (["web-0"], ["id-a"])


def test_a_stale_view_disrupts_nothing_and_in_time_gives_the_nodes_back():
    bench = Bench("a", "spare")
    bench.workload("web", ["a"])
    bench.decide("a", launch=(LAUNCH,))
    bench.run(2)
    bench.is_watched = False
    bench.run(31)
    bench.put(machine("new"))
    bench.run(125)
    assert bench.ends()["d1"][0] == "cancelled" and not bench.evicted and not bench.taints()


def test_observing_writes_nothing():
    bench = Bench("a")
    bench.put(Settings(mode="observe"), machine("b", taints=(Taint(names.DISRUPTED, names.NO_SCHEDULE),)))
    bench.decide("a")
    bench.run(5)
    assert not bench.said and list(bench.taints()) == ["b"]


def test_a_decision_waits_for_its_budget_and_its_prerequisites_or_expires():
    bench = Bench("a", "b", "c", "d", budget="1")
    first = bench.decide("a", launch=(LAUNCH,))
    bench.decide("b", expires=bench.now + 5 * SECOND)
    bench.decide("c", after=(first,))
    bench.run(10)
    assert list(bench.taints()) == ["a"] and bench.ends() == {"d2": ("cancelled", "it expired before it could start")}
    bench.run(11 * 60, step=SECOND)
    assert [bench.ends()[each][0] for each in ("d1", "d3")] == ["failed", "cancelled"]
    assert bench.terminated == ["id-new"]


def test_taking_the_opt_in_away_gives_the_pool_back():
    bench = Bench("a", "b", provider="karpenter")
    bench.put(NodePool("general", consolidate_after=NEVER, stowage_consolidate_after=0))
    bench.decide("a", launch=(LAUNCH,), steering=Steering(fill_last=("b",), until=NEVER))
    bench.run(2)
    assert len(bench.taints()) == 2
    bench.put(NodePool("general"))
    bench.run(2)
    assert "not opted in" in bench.ends()["d1"][1] and not bench.taints()


@pytest.mark.parametrize(
    ("refusal", "resting", "trips"),
    [(ShortageError("none left", LAUNCH.choices[1:]), "c/a/spot", False), (PermanentError("no AMI"), "m/a/spot", True)],
)
def test_a_failed_offering_rests_and_failures_other_than_shortages_trip_the_breaker(refusal, resting, trips):
    bench = Bench("a")
    bench.refusal = refusal
    for _ in range(5):
        assert not bench.is_paused()
        bench.decide("a", launch=(LAUNCH,))
        bench.run(40, step=SECOND)
    assert [phase for phase, _ in bench.ends().values()] == ["failed"] * 5
    assert list(bench.state.all(Shortage)) == [resting] and not bench.taints()
    assert bench.is_paused() == trips


def test_an_eviction_that_keeps_failing_is_given_as_the_cause():
    def evict(pod):
        raise ApiError(500, "this pod has more than one PodDisruptionBudget")

    bench = Bench("a", "spare")
    bench.workload("web", ["a"])
    bench.evict = evict
    bench.decide("a")
    bench.run(140)
    assert "more than one PodDisruptionBudget" in bench.ends()["d1"][1] and not bench.taints()


def test_successors_that_never_become_ready_hold_all_disruption_and_then_trip_the_breaker():
    bench = Bench("a", "b", "spare")
    for name in "xyz":
        bench.workload(name, ["a"])
    bench.workload("web", ["b"])
    bench.starts_pods = False
    bench.decide("a")
    bench.run(2)
    bench.bind(ready=False)
    bench.run(70, step=SECOND)
    bench.decide("b")
    bench.run(400, step=SECOND)
    assert len(bench.evicted) == 3 and not bench.is_paused()
    bench.run(200, step=SECOND)
    assert "3 workloads have no Ready successor" in bench.state.all(Pause)["pause"].reason


def test_a_reclaimed_node_goes_by_its_deadline_whatever_is_in_the_way():
    bench = Bench("a", "spare")
    bench.workload("web", ["a"] * 4)
    bench.workload("pinned", ["a"], do_not_disrupt=NEVER)
    bench.put(Pause("pause"))
    bench.starts_pods = False
    bench.decide("a", reason="Interrupted", launch=(LAUNCH,), forced=True, deadline=bench.now + 2 * MINUTE)
    bench.run(55)
    assert not bench.evicted  # its replacement may yet come
    bench.run(30)
    assert len(bench.evicted) == 4 and not bench.deleted
    bench.run(10)
    assert (bench.deleted, bench.terminated) == (["pinned-0"], ["id-a"])


def test_a_voluntary_decision_lets_go_of_a_node_that_is_reclaimed():
    bench = Bench("a")
    bench.decide("a", launch=(LAUNCH,))
    bench.run(2)
    bench.put(Notice("id-a", "Interrupted", "the cloud wants it back", bench.now + 2 * MINUTE))
    bench.run(2)
    assert bench.ends() == {"d1": ("cancelled", "node a must go: the cloud wants it back")}


def test_a_node_stays_until_its_volumes_have_detached():
    bench = Bench("a")
    bench.put(Volume("data"))
    bench.volumes = {"data"}
    bench.decide("a")
    bench.run(30)
    assert not bench.terminated
    bench.volumes = set()
    bench.run(3)
    assert bench.terminated == ["id-a"]


def test_with_no_record_left_stray_taints_come_off_and_machines_that_never_joined_end():
    bench = Bench("joined")
    bench.put(machine("a", taints=(Taint(names.DISRUPTED, names.NO_SCHEDULE, "forgotten"),)))
    bench.machines = [
        Instance(f"id-{n}", decision="forgotten", launch=n, created=bench.now) for n in ("joined", "lost")
    ]
    bench.machines.append(Instance("id-foreign"))
    bench.run(300, step=SECOND)
    assert not bench.taints() and not bench.terminated
    bench.put(Unreadable("Node/odd", "bad"))
    bench.run(900, step=5 * SECOND)
    assert not bench.terminated
    bench.put(Gone("Unreadable", "Node/odd"))
    bench.run(180, step=5 * SECOND)
    assert bench.terminated == ["id-lost"]
