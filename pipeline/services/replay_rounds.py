"""Runs recorded rounds through the engine again: to check them, or to see what a change would have done."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec

from pipeline.cluster.state import State
from pipeline.model.base import Millis, Price
from pipeline.model.decisions import Decision, Proposal, RoundClosed, RoundOpened
from pipeline.model.events import AnyObject, Gone
from pipeline.planning.arbiter import arbitrate
from pipeline.planning.rounds import ENGINE_VERSION, open_round
from pipeline.planning.shard import evaluate_shard
from pipeline.planning.snapshot import Snapshot
from pipeline.services.replay import Replay, result_in

RunShards = Callable[[Callable[[int], Proposal], Iterable[int]], Iterable[Proposal]]


class Mismatch(NamedTuple):
    round: int
    time: Millis
    offsets: list[int]
    field: str
    recorded: str
    recomputed: str


@dataclass
class Verification:
    verified: int = 0
    other_engines: Counter[int] = field(default_factory=Counter)  # how many rounds each made
    mismatch: Mismatch | None = None


class Difference(NamedTuple):
    round: int
    time: Millis
    dropped: list[Decision]
    added: list[Decision]
    saving_before: Price  # of all the round's decisions and advice
    saving_after: Price


def verify(replay: Replay, run_shards: RunShards) -> Verification:
    """Stops at the first round that comes out otherwise than it was recorded."""
    result, state = Verification(), replay.state
    waiting: tuple[RoundOpened, Snapshot, list[int]] | None = None
    for item in replay.fold():
        if isinstance(item, RoundOpened):
            is_ours = item.engine == ENGINE_VERSION
            waiting = (item, Snapshot(state, item.time, state.digest()), state.offsets) if is_ours else None
            if not is_ours:
                result.other_engines[item.engine] += 1
        elif waiting and (recorded := result_in(item, state)) and recorded.number == waiting[0].number:
            (opened, snapshot, offsets), waiting = waiting, None
            if snapshot.digest != recorded.digest:
                found: tuple[str, Any, Any] | None = ("digest", recorded.digest, snapshot.digest)
            else:
                found = first_difference(recorded, _decide(snapshot, opened, recorded.shards, run_shards))
            if found:
                result.mismatch = Mismatch(opened.number, opened.time, offsets, found[0], *map(repr, found[1:]))
                break
            result.verified += 1
    return result


def first_difference(recorded: Any, recomputed: Any, path: str = "") -> tuple[str, Any, Any] | None:
    if recorded == recomputed:
        return None
    parts: Iterable[tuple[str, Any, Any]] = ()
    if isinstance(recorded, msgspec.Struct) and type(recorded) is type(recomputed):
        names = recorded.__struct_fields__
        parts = ((f"{path}.{name}", getattr(recorded, name), getattr(recomputed, name)) for name in names)
    elif isinstance(recorded, tuple) and isinstance(recomputed, tuple):
        pairs = zip((*recorded, None), (*recomputed, None), strict=False)
        parts = ((f"{path}[{index}]", *pair) for index, pair in enumerate(pairs))
    deeper = (first_difference(one, other, name) for name, one, other in parts)
    return next(filter(None, deeper), (path.lstrip("."), recorded, recomputed))


def compare(
    replay: Replay, changed: Sequence[AnyObject], tuning: dict[str, Any], since: Millis, run_shards: RunShards
) -> Iterator[Difference]:
    """Each round, from the cluster as it really was then, without the change and with it.

    Both sides are computed, so that a missing shard or another engine version does not pass for the change's effect.
    """
    state = replay.state
    for opened in replay.fold():
        if isinstance(opened, RoundOpened) and opened.time >= since:
            before = _outcome(state, opened, run_shards)
            objects = [*changed, msgspec.structs.replace(state.settings, **tuning)]
            undo = [state.all(type(one)).get(one.key) or Gone(type(one).__name__, one.key) for one in objects]
            state.fold(objects, 0)
            after = _outcome(state, opened, run_shards)
            state.fold(undo, 0)
            yield Difference(
                opened.number,
                opened.time,
                [decision for effect, decision in before.items() if effect not in after],
                [decision for effect, decision in after.items() if effect not in before],
                sum(decision.saving for decision in before.values()),
                sum(decision.saving for decision in after.values()),
            )


def effect_of(decision: Decision) -> tuple[object, ...]:
    """What a decision does to the fleet, apart from the names that its round gives it."""
    return decision.reason, decision.remove, tuple((launch.pool, launch.choices[0]) for launch in decision.launch)


def _outcome(state: State, recorded: RoundOpened, run_shards: RunShards) -> dict[tuple[object, ...], Decision]:
    snapshot = Snapshot(state, recorded.time)
    opened = open_round(snapshot, recorded.number, urgent=recorded.urgent, with_outlook=False)
    closed = _decide(snapshot, opened, range(0 if opened.urgent else state.settings.shards), run_shards)
    advice = state.ledger.advice if closed.advice is None else closed.advice
    seen: Counter[object] = Counter()  # two launches for pending pods may be alike
    outcome = {}
    for decision in (*closed.decisions, *advice):
        seen[effect := effect_of(decision)] += 1
        outcome[*effect, seen[effect]] = decision
    return outcome


def _decide(snapshot: Snapshot, opened: RoundOpened, shards: Iterable[int], run_shards: RunShards) -> RoundClosed:
    return arbitrate(snapshot, opened, list(run_shards(partial(evaluate_shard, snapshot, opened), shards)))
