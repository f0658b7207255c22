"""What may be moved, when, and for what saving."""

from collections import Counter

import pytest

from pipeline.cluster.state import State
from pipeline.model.control import Settings, Shortage
from pipeline.model.events import WATCHED_KINDS, Synced
from pipeline.model.pools import NodePool
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.budgets import allowed_disruptions
from pipeline.planning.plan import make_plan
from pipeline.planning.rounds import open_round
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from tests.pitfalls.situations import (
    CAPACITY_TYPE,
    HOST,
    NOON,
    annotated,
    disruption_budget,
    machine,
    manifest,
    mentions,
    node,
    one_of,
    pinned,
    pod,
    pool,
    said,
    volume,
)
from tests.stack.manifests import node_claim

SPOT = {CAPACITY_TYPE: "spot"}


def with_spare_node(*objects, **pool_details):
    """The node "spare" could go, since "roomy" stays and has room for its pods."""
    return [pool(**pool_details), node("roomy", 8), pinned("anchor", "roomy"), node("spare"), *objects]


def unready(built):
    built["status"]["conditions"] = [{"type": "Ready", "status": "False"}]
    return built


def test_a_node_whose_pods_fit_elsewhere_goes(planned):
    result = planned(*with_spare_node(pod("web-1", "spare")))
    assert (result.removed, result.placed, result.launched) == (["spare"], {"web-1": "roomy"}, [])


def test_a_closed_budget_lets_an_unready_pod_go_if_it_always_allows_that(planned):
    budget = disruption_budget("web", 0, unhealthyPodEvictionPolicy="AlwaysAllow")
    assert planned(*with_spare_node(unready(pod("web-1", "spare")), budget)).removed == ["spare"]


@pytest.mark.parametrize("tenant", [pod("web-1", "spare"), unready(pod("web-1", "spare"))], ids=["ready", "unready"])
def test_a_closed_budget_keeps_the_node_and_is_named(planned, tenant):
    result = planned(*with_spare_node(tenant, disruption_budget("web", 0)))
    assert not result.removed
    mentions(result.kept["spare"].message, "default/web", "PodDisruptionBudget")
    assert "PodDisruptionBudget default/web" in [blocker.name for blocker in result.plan.blockers]


def local_volume():
    claim, backing = volume("scratch")
    terms = [{"matchExpressions": [one_of(HOST, "spare")]}]
    backing["spec"] = {"local": {"path": "/mnt/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    return [claim, backing, pod("web-1", "spare", claims=["scratch"])]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([pinned("web-1", "spare")], "do-not-disrupt"),
        ([pod("web-1", "spare", owner=None)], "controller"),
        ([pod("web-1", "spare", owner="Job")], "Job"),
        (local_volume(), "local"),
        ([annotated(pod("web-1", "spare"), {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"})], "safe-to"),
        ([pod("web-1", "spare", tolerations=[{"operator": "Exists"}])], "tolerates"),
        ([pod("web-1", "spare", schedulerName="volcano")], "volcano"),
        ([pod("web-1", "spare", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}])], "laim"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pod_that_may_not_move_keeps_its_node_and_is_named(planned, objects, cause):
    result = planned(*with_spare_node(*objects))
    assert not result.removed
    for message in (result.kept["spare"].message, said(result.explain_node("spare"))):
        mentions(message, "default/web-1", cause)


def test_do_not_disrupt_pods_that_just_landed_keep_a_node_that_was_empty(planned):
    empty = with_spare_node(disruption={"consolidateAfter": "30s", "consolidationPolicy": "WhenEmpty"})
    assert planned(*empty).removed == ["spare"]
    landed = [pinned(f"late-{n}", "spare") for n in range(8)]
    for late in landed:
        late["metadata"]["creationTimestamp"] = "2026-03-04T11:59:45Z"
        late["status"] = {"phase": "Pending"}
    assert not planned(*empty, *landed).removed


def test_a_do_not_disrupt_duration_runs_out(planned):
    protected = annotated(pod("web-1", "spare"), {"karpenter.sh/do-not-disrupt": "2h"})
    protected["status"]["startTime"] = "2026-03-04T11:00:00Z"
    assert not planned(*with_spare_node(protected)).removed
    assert planned(*with_spare_node(protected), now="2026-03-04T13:00:01Z").removed == ["spare"]


def test_an_unreadable_pod_does_not_make_its_node_look_empty(planned):
    result = planned(*with_spare_node(pod("web-1", "spare", cpu="lots")))
    assert not result.removed
    mentions(result.notes, "web-1", "lots")


def test_an_expired_node_gets_no_replacement_while_its_pod_cannot_move(planned):
    old = annotated(node("old"), {"stowage.sh/launch": "first"})
    objects = planned(pool(template={"expireAfter": "24h"}), old, pinned("stuck", "old", "3")).objects
    result = planned(pool())
    state = State.of([*objects, Settings(mode="act", provider="ec2")])
    state.fold([Synced(WATCHED_KINDS)], result.now)
    snapshot = Snapshot(state, result.now, state.digest())
    opened = open_round(snapshot, 1)
    closed = arbitrate(snapshot, opened, [evaluate_shard(snapshot, opened, n) for n in range(state.settings.shards)])
    assert not closed.decisions
    mentions(closed.verdicts[0].message, "expired", " d ago", "default/stuck", "do-not-disrupt")


DAYTIME = {"schedule": "0 7 * * *", "duration": "20h"}
BY_REASON = [
    {"nodes": "2"},
    {"nodes": "1", "reasons": ["Empty", "Drifted"], **DAYTIME},
    {"nodes": "0", "reasons": ["Underutilized"], **DAYTIME},
]
OFFICE_HOURS = [
    {"nodes": "10%"},
    {"nodes": "0", "schedule": "0 16 * * mon-fri", "duration": "16h"},
    {"nodes": "0", "schedule": "0 0 * * sat-sun", "duration": "24h"},
]


@pytest.mark.parametrize(("now", "allowed"), [(NOON, [1, 1, 0]), ("2026-03-04T04:00:00Z", [2, 2, 2])])
def test_each_reason_has_its_own_budget(planned, now, allowed):
    result = planned(pool(disruption={"budgets": BY_REASON}), *(node(f"empty-{n}") for n in range(4)), now=now)
    [read] = [found for found in result.objects if isinstance(found, NodePool)]
    assert [allowed_disruptions(read, why, 4, result.now) for why in ("Empty", "Drifted", "Underutilized")] == allowed
    assert len(result.removed) == 4
    assert max(Counter(d.round for d in result.plan.decisions for _ in d.remove).values()) == allowed[0]


def test_a_budget_that_blocks_one_reason_names_only_that_reason(planned):
    result = planned(*with_spare_node(pod("web-1", "spare"), node("empty"), disruption={"budgets": BY_REASON}))
    assert result.removed == ["empty"]
    mentions(result.kept["spare"].message, "budget", "Underutilized", but_not=["Drifted"])


@pytest.mark.parametrize("now", ["2026-03-04T17:00:00Z", "2026-03-07T12:00:00Z", "2026-03-08T12:00:00Z"])
def test_evenings_and_weekends_are_closed(planned, now):
    assert not planned(pool(disruption={"budgets": OFFICE_HOURS}), node("empty"), now=now).removed


def test_a_range_of_days_that_ends_on_sunday_is_accepted_or_corrected(planned):
    result = planned(pool(disruption={"budgets": OFFICE_HOURS}), node("empty"))
    if not result.removed:
        mentions(result.kept["empty"].message, "general", "0 0 * * sat-sun", "sat,sun")


@pytest.mark.parametrize(
    ("budget", "fault"),
    [({"nodes": "5", "schedule": "at teatime", "duration": "1h"}, "at teatime"), ({"nodes": "several"}, "several")],
)
def test_an_unreadable_budget_permits_nothing_and_is_quoted(planned, budget, fault):
    result = planned(pool(disruption={"budgets": [budget]}), node("empty"))
    assert not result.removed
    mentions(result.kept["empty"].message, "general", fault)


def test_when_empty_leaves_a_node_with_a_pod(planned):
    policy = {"consolidationPolicy": "WhenEmpty"}
    result = planned(*with_spare_node(pod("web-1", "spare"), node("empty"), disruption=policy))
    assert result.removed == ["empty"]
    mentions(result.kept["spare"].message, "WhenEmpty")


def test_consolidate_after_counts_from_the_last_pod_event(planned):
    claim = node_claim(node("spare"))
    claim["status"]["lastPodEventTime"] = "2026-03-04T11:50:00Z"
    objects = with_spare_node(pod("web-1", "spare"), claim, disruption={"consolidateAfter": "30m"})
    mentions(planned(*objects).kept["spare"].message, "consolidateAfter")
    assert planned(*objects, now="2026-03-04T12:21:00Z").removed == ["spare"]


def test_a_pool_that_never_consolidates_is_planned_once_it_opts_in(planned):
    never = pool(disruption={"consolidateAfter": "Never"})
    mentions(planned(never, node("empty")).kept["empty"].message, "Never")
    assert planned(annotated(never, {"stowage.sh/consolidate-after": "1m"}), node("empty")).removed == ["empty"]


def test_a_saving_is_worked_out_from_offerings_that_the_pool_allows(planned):
    types = [machine(4, 0.2), machine(4, 0.192, "n.4", columns={"spot_usd_per_hour": 0.065})]
    on_demand = pool(requirements=[one_of(CAPACITY_TYPE, "on-demand")], disruption={"consolidationPolicy": "Balanced"})
    result = planned(on_demand, node("dear"), pod("web-1", "dear", "3"), types=types)
    assert result.saving in (0, 8_000)  # Balanced may find 4% too little
    assert all(offering.capacity_type == "on-demand" for offering in result.offerings)
    told = result.plan.verdicts[0].message + said(result.explain_node("dear"))
    mentions(told, "$0.192/h", "$5.84 a month", but_not=["0.135", "98.55", "0.065"])


def spot_giant():
    types = [
        machine(8, 0.9, columns={"spot_usd_per_hour": 0.395, "alloc_cpu_milli": 7500}),
        machine(4, 0.45, columns={"spot_usd_per_hour": 0.1383, "alloc_cpu_milli": 3500}),
    ]
    giant = node("giant", 8, {"cpu": "7500m"}, labels=SPOT)
    spot_pool = pool(requirements=[one_of(CAPACITY_TYPE, "spot")], zones="a")
    return [spot_pool, giant, pod("left", "giant", "3"), pod("right", "giant", "3")], types


def test_a_spot_node_is_split_into_two_cheaper_ones(planned):
    objects, types = spot_giant()
    result = planned(*objects, types=types, spot_choices=1)
    assert (result.removed, result.launched, result.saving) == (["giant"], ["m.4", "m.4"], 118_400)


def test_spot_is_not_replaced_by_spot_with_too_few_types_to_choose_from(planned):
    objects, types = spot_giant()
    result = planned(*objects, types=types)
    assert not result.removed
    mentions(result.kept["giant"].message, "spot", "15")


def test_nothing_is_evicted_for_a_cheaper_type_that_is_out_of_stock(planned):
    types = [machine(4, 0.2), machine(4, 0.1, "cheap.4")]
    result = planned(pool(zones="a"), node("dear"), pod("web-1", "dear", "3"), types=types)
    assert result.launched == ["cheap.4"]
    resting = Shortage("cheap.4/a/on-demand", result.now + 180_000, "InsufficientInstanceCapacity")
    assert not make_plan([*result.objects, resting], result.now).decisions


def test_a_move_must_save_more_than_its_evictions_cost(planned):
    types = [machine(4, 0.2), machine(4, 0.199, "n.4")]
    objects = [node("dear"), *(pod(f"web-{n}", "dear", "300m") for n in range(10))]
    assert not planned(pool(), *objects, types=types).removed
    free = annotated(pool(), {"stowage.sh/eviction-price": "0"})
    assert planned(free, *objects, types=types).launched == ["n.4"]


def test_blockers_are_ranked_by_the_money_that_they_hold(planned):
    objects = [node("small", 2), pinned("minor-1", "small"), node("large", 32), pod("major-1", "large")]
    namespace = manifest("v1", "Namespace", "default")
    first, second = planned(pool(), namespace, *objects, disruption_budget("major", 0)).plan.blockers
    assert (first.name, first.nodes) == ("PodDisruptionBudget default/major", 1)
    assert "minor" in second.name
    assert 1_600_000 >= first.held > second.held > 0
