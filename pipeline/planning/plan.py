"""Round after round on one state, with every decision taken to happen exactly as decided."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Millis
from pipeline.model.decisions import Decision, Unplaced, Verdict
from pipeline.model.events import AnyObject
from pipeline.model.plan import NodeLoad, Plan
from pipeline.model.pods import Pod
from pipeline.planning import guide
from pipeline.planning.allowances import in_rounds
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.blockers import blockers_of
from pipeline.planning.enact import enact, state_of
from pipeline.planning.notes import notes_on
from pipeline.planning.rounds import open_round
from pipeline.planning.shard import judge_shard, propose
from pipeline.planning.shortcuts import without_detours
from pipeline.planning.snapshot import Snapshot

MOST_ROUNDS = 1000  # a safeguard, since each round lowers the cost
MOST_SECOND_LOOKS = 4


class Ending(NamedTuple):
    """Where some rounds led."""

    decisions: tuple[Decision, ...]
    snapshot: Snapshot
    verdicts: list[Verdict]  # of the last round
    unplaced: tuple[Unplaced, ...]


class Rounds:
    def __init__(
        self, run_shards: Callable[..., Iterable[Any]], clock: Callable[[], float], on_round: Callable[[int], None]
    ) -> None:
        self._run_shards, self._clock, self._on_round = run_shards, clock, on_round
        self.seconds, self._mark = dict.fromkeys(("sweep", "shards", "arbiter", "state"), 0.0), clock()
        self.number = self.clashes = 0
        self.first_verdicts: list[Verdict] = []
        self.first_refusals: dict[str, Unplaced] = {}  # these speak of the nodes that were read, which users know

    def play(self, state: State, snapshot: Snapshot, most: int | None = None, may_move_twice: bool = False) -> Ending:
        decisions: list[Decision] = []
        for _ in range(most or MOST_ROUNDS):
            decided, verdicts = self._one(state, snapshot)
            if not decided:
                break
            decisions += decided
            enact(state, snapshot, decided)
            if may_move_twice:
                state.ledger.filled_nodes.clear()
            snapshot = Snapshot(state, snapshot.now, in_batches=most is None)
        return Ending(tuple(decisions), snapshot, verdicts, state.ledger.unplaced)

    def _one(self, state: State, snapshot: Snapshot) -> tuple[tuple[Decision, ...], list[Verdict]]:
        self.number, shards = self.number + 1, range(state.settings.shards)
        self._on_round(self.number)
        snapshot.replacements  # noqa: B018 - built here, or every worker would build it
        self._spent_on("sweep" if self.number == 1 else "state")
        judgements = list(self._run_shards(partial(judge_shard, snapshot), shards))
        self._spent_on("sweep" if self.number == 1 else "shards")
        opened = open_round(snapshot, self.number, with_outlook=False)
        self._spent_on("arbiter")
        proposals = list(self._run_shards(partial(propose, snapshot, opened), shards, judgements))
        self._spent_on("shards")
        closed = arbitrate(snapshot, opened, proposals)
        self._spent_on("arbiter")
        state.fold([closed], snapshot.now)
        verdicts = sorted((each for proposal in proposals for each in proposal.verdicts), key=lambda each: each.node)
        self.first_verdicts, self.clashes = self.first_verdicts or verdicts, self.clashes + closed.clashes
        self.first_refusals = {each.pod: each for each in closed.unplaced or ()} | self.first_refusals
        return closed.decisions, verdicts

    def _spent_on(self, task: str) -> None:
        began, self._mark = self._mark, self._clock()
        self.seconds[task] += self._mark - began


def make_plan(
    objects: Sequence[AnyObject],
    now: Millis,
    rounds: int | None = None,
    run_shards: Callable[..., Iterable[Any]] = map,
    clock: Callable[[], float] = lambda: 0.0,
    on_round: Callable[[int], None] = lambda number: None,
) -> Plan:
    played, state = Rounds(run_shards, clock, on_round), state_of(objects, now)
    first, pods = Snapshot(state, now, in_batches=rounds is None), len(state.all(Pod))
    ending = played.play(state, first, rounds)
    if ending.decisions and not rounds:
        ending = _with_second_looks(played, objects, state, ending)

    last, read = ending.snapshot, {host.node.key for host in first.hosts if host.exists}
    kept = [_as_kept(last, each) for each in ending.verdicts if each.node in read and each.node in last.layout.slot_of]
    return Plan(
        pods,
        _loads(first),
        _loads(last),
        sum(guide.floor(last).cost.values()),
        tuple(in_rounds(ending.decisions, first.hosts, first.pools, now)),
        tuple(played.first_verdicts),
        tuple(kept),
        tuple(played.first_refusals[each.pod] for each in ending.unplaced),
        blockers_of(last, kept),
        notes_on(state, first),
        played.clashes,
        played.seconds,
    )


def _with_second_looks(played: Rounds, objects: Sequence[AnyObject], state: State, ending: Ending) -> Ending:
    """Rounds never remove a node that they have filled, though a fresh plan from their end might.

    So go on as that plan would, and then send each pod straight to where it ended up.
    """
    decisions, now = ending.decisions, ending.snapshot.now
    for _ in range(MOST_SECOND_LOOKS):
        state.ledger.filled_nodes.clear()
        further = played.play(state, Snapshot(state, now, in_batches=True), may_move_twice=True)
        if not further.decisions:
            return further._replace(decisions=decisions)
        state = state_of(objects, now)
        decisions = without_detours(state, now, decisions + further.decisions)
        if not decisions:
            break
    return ending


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
