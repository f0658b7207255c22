"""Makes one conflict-free round of the shards' proposals. It validates and repairs; it does not search."""

from collections import Counter
from collections.abc import Iterable, Sequence

from pipeline.model.base import MINUTE, Millis
from pipeline.model.decisions import (
    CONSOLIDATION,
    Decision,
    Draft,
    Proposal,
    Reason,
    RoundClosed,
    RoundOpened,
    Steering,
    Unplaced,
)
from pipeline.planning.docket import Docket
from pipeline.planning.drafts import Trial
from pipeline.planning.launches import choice_of, site_of
from pipeline.planning.packing import Holes
from pipeline.planning.provisioning import provision
from pipeline.planning.refusals import Refusals
from pipeline.planning.rounds import budget_to_spend
from pipeline.planning.shard import doomed_slots, is_funnelled, lasting_nodes
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.upkeep import keep_replicas, retire_nodes
from pipeline.planning.wording import show_consolidation
from pipeline.scheduling.rules import OPENED

STEERING_LASTS: Millis = 10 * MINUTE
REPAIR_WIDTH = 32  # how many places are compared for a pod whose proposed one was taken


def arbitrate(snapshot: Snapshot, opened: RoundOpened, proposals: Iterable[Proposal]) -> RoundClosed:
    by_shard = {each.shard: each for each in proposals if (each.round, each.digest) == (opened.number, snapshot.digest)}
    taken = [by_shard[shard] for shard in sorted(by_shard)]
    verdicts = sorted((verdict for proposal in taken for verdict in proposal.verdicts), key=lambda each: each.node)
    docket, clashes, unplaced = Docket(snapshot, opened), 0, snapshot.unplaced
    if not snapshot.incomplete:
        retire_nodes(docket)
        keep_replicas(docket)
        homeless = provision(docket).tolist() if len(snapshot.homeless) + len(snapshot.seated) else []
        refusals = Refusals(snapshot, docket.board)
        unplaced = tuple(Unplaced(snapshot.pods[pod].key, refusals.message(pod)) for pod in homeless)
        # Until the scheduler has placed a burst, nobody knows where there will be room.
        is_bursting = snapshot.is_bursting or any(decision.spare for decision in docket.decisions)
        if not snapshot.paused and not is_bursting:
            clashes = _consolidate(docket, opened, [draft for proposal in taken for draft in proposal.drafts])

    advice = tuple(docket.advice)
    if len(taken) < snapshot.settings.shards:
        # What the missing shards advised before is not withdrawn just because they were not heard.
        advice = tuple(each for each in advice if each.reason not in CONSOLIDATION)
        advice += tuple(each for each in snapshot.advice if each.reason in CONSOLIDATION)
    existing = {host.node.key for host in snapshot.hosts if host.exists}
    is_trusted = not snapshot.incomplete
    return RoundClosed(
        opened.number,
        snapshot.last_round,
        opened.time,
        snapshot.digest,
        tuple(sorted(by_shard)),
        tuple(docket.decisions),
        advice if is_trusted and _gist(advice) != _gist(snapshot.advice) else None,
        tuple(v for v in verdicts if is_trusted and snapshot.published.get(v.node) != (v.action, v.reason, v.blocker)),
        unplaced if unplaced != snapshot.unplaced else None,
        _steering(docket, opened),
        len(verdicts),
        len(existing),
        clashes,
        snapshot.incomplete or snapshot.paused,
        tuple(sorted(snapshot.published.keys() - existing)) if is_trusted else (),
    )


def _gist(advice: Sequence[Decision]) -> list[object]:
    return [(each.reason, each.remove, [launch.choices[0] for launch in each.launch]) for each in advice]


def _consolidate(docket: Docket, opened: RoundOpened, drafts: Sequence[Draft]) -> int:
    """Take empty nodes, then the repack, then single nodes where the repack has nothing. Returns the clashes."""
    snapshot, clashes = docket.snapshot, 0
    trials = [(Trial.of(draft), draft.fallback) for draft in drafts]
    may_start = {
        _is_acted_on(snapshot, trial)
        for trial, _ in trials
        if trial.saving(snapshot) >= snapshot.markup * trial.toll(snapshot) and len(trial.pods)
    }
    budgets = budget_to_spend(snapshot)
    lasting = snapshot.holes(docket.board, lasting_nodes(snapshot, opened), REPAIR_WIDTH)
    repacked: set[str] = set()

    def rank(entry: tuple[Trial, bool]) -> tuple[bool, bool, bool, int]:
        trial, is_fallback = entry
        gain = trial.saving(snapshot) - trial.toll(snapshot) if is_fallback or not len(trial.pods) else 0
        return not _is_acted_on(snapshot, trial), bool(len(trial.pods)), is_fallback, -gain

    for trial, is_fallback in sorted(trials, key=rank):
        pool = snapshot.pool_of[trial.remove[0]]
        if len(trial.pods) and (_is_acted_on(snapshot, trial) not in may_start or not budgets[pool]):
            continue
        if is_fallback and (pool in repacked or snapshot.is_repacking):
            continue
        taken, clashed = _take(docket, trial, lasting)
        clashes += clashed
        if taken and not is_fallback:
            repacked.add(pool)
    return clashes


def _is_acted_on(snapshot: Snapshot, trial: Trial) -> bool:
    pools = [snapshot.pool_of[trial.remove[0]], *(site_of(snapshot, row).pool.key for row in trial.rows.tolist())]
    return all(map(snapshot.acts_on, pools))


def _take(docket: Docket, trial: Trial, holes: Holes) -> tuple[bool, bool]:
    """Whether the draft became a decision, and whether it clashed with an earlier one."""
    snapshot, board, slots = docket.snapshot, docket.board, trial.remove.tolist()
    reason: Reason = "Underutilized" if len(trial.pods) else "Empty"
    nodes = Counter(snapshot.pool_of[slot] for slot in slots)
    evictions = Counter(snapshot.pool_of[slot] for slot in snapshot.layout.homes[trial.pods].tolist())
    if not docket.allowances.permits(reason, nodes, evictions, len(trial.rows)):
        return False, False
    if docket.touched.intersection(slots):
        return False, True
    if not trial.is_worthwhile(snapshot):
        return False, False
    first = int(board.tally[OPENED])
    done, order, strays = trial.carry_out(snapshot, board, docket.worth, holes)
    if not done:
        return False, True
    docket.allowances.spend(nodes, evictions, len(trial.rows))
    # A repair may have taken every pod off a new node, which is then not launched.
    used = [slot for slot in range(first, board.tally[OPENED]) if not strays or slot in board.where[order]]
    ceilings = [trial.ceiling(snapshot, int(board.row[slot])) for slot in used]
    choices = [choice_of(snapshot, int(board.row[slot])) for slot in used]
    saving = int(snapshot.price[trial.remove].sum()) - sum(choice.price for choice in choices)
    message = show_consolidation(len(slots), len(order), [choice.instance_type for choice in choices], saving)
    docket.add(reason, message, remove=trial.remove, opened=used, order=order, ceilings=ceilings)
    return True, strays > 0


def _steering(docket: Docket, opened: RoundOpened) -> Steering | None:
    """Keep the scheduler from sending evicted pods to the nodes that leave next, which are the emptiest."""
    snapshot, current = docket.snapshot, docket.snapshot.steering
    is_deciding = any(decision.reason == "Underutilized" for decision in docket.decisions)
    if snapshot.settings.mode == "act" and is_deciding:
        later = [slot for slot in doomed_slots(snapshot, opened) if slot not in docket.touched]
        names = sorted(snapshot.nodes[slot].key for slot in later if snapshot.acts_on(snapshot.pool_of[slot]))
        others = []
        if is_funnelled(snapshot, opened):
            others = [docket.name_of(slot) for slot in snapshot.holes(snapshot.board).slots.tolist()]
            others += [move.to for decision in docket.decisions for move in decision.moves]
            standing = {name for host in snapshot.hosts for name in (host.node.key, host.launch)}
            others += standing.intersection(current.fill_last)
        return Steering(tuple(names), tuple(sorted(set(others).difference(names))), snapshot.now + STEERING_LASTS)
    is_over = snapshot.paused or not (opened.urgent or snapshot.is_repacking or snapshot.incomplete)
    return Steering() if is_over and current != Steering() else None
