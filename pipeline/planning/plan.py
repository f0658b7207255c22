"""Round after round on one state, with every decision taken to happen exactly as decided."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Millis
from pipeline.model.decisions import Decision, RoundClosed, Verdict
from pipeline.model.events import AnyObject, Event, Gone
from pipeline.model.nodes import Node
from pipeline.model.outcomes import Evicted, Progress
from pipeline.model.plan import NodeLoad, Plan
from pipeline.model.pods import Pod
from pipeline.planning import guide
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.blockers import blockers_of
from pipeline.planning.fleet import expected_node
from pipeline.planning.notes import notes_on
from pipeline.planning.rounds import open_round
from pipeline.planning.shard import judge_shard, propose
from pipeline.planning.snapshot import Snapshot
from pipeline.scheduling.labels import LabelTable
from pipeline.scheduling.prices import catalog_of
from pipeline.scheduling.reach import Reach

MOST_ROUNDS = 10_000  # each round lowers the cost, so this bounds only budgets of one node in the largest clusters


def state_of(objects: Sequence[AnyObject], now: Millis) -> State:
    state = State.of(objects)
    state.fold([replace(state.settings, mode="plan", provider="simulated")], 0)
    if not state.catalog.types:
        state.fold([catalog_of(state.all(Node).values())], 0)  # for good, so that a type outlives its last node
    state.settle(now)
    return state


def make_plan(
    objects: Sequence[AnyObject],
    now: Millis,
    rounds: int | None = None,
    run_shards: Callable[..., Iterable[Any]] = map,
    clock: Callable[[], float] = lambda: 0.0,
    on_round: Callable[[int], None] | None = None,
) -> Plan:
    seconds, mark = dict.fromkeys(("sweep", "shards", "arbiter", "state"), 0.0), clock()

    def spent_on(task: str) -> None:
        nonlocal mark
        began, mark = mark, clock()
        seconds[task] += mark - began

    state = state_of(objects, now)
    first = snapshot = Snapshot(state, now)
    shards, pods = range(state.settings.shards), len(state.all(Pod))
    closed: list[RoundClosed] = []
    verdicts: list[list[Verdict]] = []
    for number in range(1, (rounds or MOST_ROUNDS) + 1):
        if on_round:
            on_round(number)
        snapshot.replacements  # noqa: B018 - built here, or every worker would build it
        judgements = list(run_shards(partial(judge_shard, snapshot), shards))
        spent_on("sweep" if number == 1 else "shards")
        verdicts[1:] = [[verdict for judgement in judgements for verdict in judgement.verdicts]]
        if number == 1:
            notes = notes_on(state, snapshot)
        opened = open_round(snapshot, number, with_outlook=False)
        spent_on("arbiter")
        proposals = list(run_shards(partial(propose, snapshot, opened), shards, judgements))
        spent_on("shards")
        closed.append(arbitrate(snapshot, opened, proposals))
        spent_on("arbiter")
        state.fold([closed[-1]], now)
        if not closed[-1].decisions:
            break
        _enact(state, snapshot, closed[-1].decisions)
        snapshot = Snapshot(state, now)
        spent_on("state")

    read = {host.node.key for host in first.hosts if host.exists}
    kept = sorted(
        (_as_kept(snapshot, each) for each in verdicts[-1] if each.node in read and each.node in state.all(Node)),
        key=lambda each: each.node,
    )
    return Plan(
        pods,
        _loads(first),
        _loads(snapshot),
        sum(guide.floor(snapshot).cost.values()),
        tuple(decision for each in closed for decision in each.decisions),
        tuple(sorted(verdicts[0], key=lambda each: each.node)),
        tuple(kept),
        state.ledger.unplaced,
        blockers_of(snapshot, kept),
        notes,
        sum(each.clashes for each in closed),
        seconds,
    )


def _enact(state: State, snapshot: Snapshot, decisions: Sequence[Decision]) -> None:
    gone = {name for decision in decisions for name in decision.remove}
    pods = state.all(Pod)
    changes: list[Event] = []
    for decision in decisions:
        for launch in decision.launch:
            node = replace(expected_node(state, launch, launch.name), ready=True)
            changes += [node, *_daemon_pods(snapshot, node)]
        changes += [replace(pods[move.pod], node=move.to, unschedulable=False) for move in decision.moves]
    state.fold(changes, 0)
    claims = (host.claim for host in snapshot.hosts if host.node.key in gone)
    changes = [Gone("Pod", pod.key) for pod in pods.values() if pod.node in gone]
    changes += [*(Gone("Node", name) for name in gone), *(Gone("NodeClaim", claim.key) for claim in claims if claim)]
    state.fold(changes, 0)
    for decision in decisions:
        evicted = (Evicted(decision.id, move.pod, move.uid or move.pod, move.source) for move in decision.moves)
        state.fold([*(each for each in evicted if each.node), Progress(decision.id, "done")], snapshot.now)


def _as_kept(snapshot: Snapshot, verdict: Verdict) -> Verdict:
    """A node that could go by itself and is still there."""
    if verdict.action == "keep":
        return verdict
    pool = snapshot.pool_of[snapshot.layout.slot_of[verdict.node]]
    allowances, tenants = snapshot.allowances(), len(snapshot.tenants_of(snapshot.layout.slot_of[verdict.node]))
    if allowances.evictions[pool] < tenants or (verdict.action == "replace" and allowances.launches <= 0):
        reason, cause = "HourlyCap", "the cap on evictions or launches is used up for this hour"
    elif not allowances.nodes(pool, "Underutilized" if tenants else "Empty"):
        reason, cause = "Budget", "nodes that are not Ready or are leaving use up the pool's budget"
    else:
        return replace(verdict, action="keep", reason="LaterRound", message=f"{verdict.message}, in a later round")
    return Verdict(verdict.node, "keep", reason, f"{verdict.message}, but {cause}", f"NodePool {pool}", verdict.saving)


def _loads(snapshot: Snapshot) -> tuple[NodeLoad, ...]:
    layout, count = snapshot.layout, len(snapshot.nodes)
    whole = layout.allocatable[:count, :2]
    used = layout.sum_by_node(layout.homes >= 0, layout.homes)[:, :2]
    columns = zip(
        snapshot.hosts, *(each.tolist() for each in (snapshot.price, snapshot.estimated, whole, used)), strict=True
    )
    return tuple(
        NodeLoad(
            host.node.key,
            host.node.pool,
            host.node.instance_type,
            price,
            is_estimated,
            {names.CPU: room[0], names.MEMORY: room[1]},
            {names.CPU: asked[0], names.MEMORY: asked[1]},
        )
        for host, price, is_estimated, room, asked in columns
        if host.exists
    )


def _daemon_pods(snapshot: Snapshot, node: Node) -> Iterator[Pod]:
    own = np.zeros(1, np.int32)
    reach = Reach(LabelTable([node.labels], own, own, 0), [node.taints], own)
    for daemon in snapshot.layout.daemons:
        if reach.passing(reach.demands(daemon.placement))[0]:
            yield Pod(f"{daemon.namespace}/{daemon.owner.partition('/')[2]}-{node.key}", "", daemon, node.key)
