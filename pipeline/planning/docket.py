"""The decisions of one round, as they are taken: each is carried out on one board, so that none clashes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.model.base import MINUTE, NEVER, Millis, Price
from pipeline.model.decisions import Decision, Launch, Move, Reason, RoundOpened
from pipeline.planning.launches import launch_of, offer_prices
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.worth import worth_at
from pipeline.scheduling.labels import Indices
from pipeline.scheduling.rules import HOST_KEY, NOWHERE, SPREAD, TOGETHER

START_WITHIN: Millis = 2 * MINUTE


class Docket:
    def __init__(self, snapshot: Snapshot, opened: RoundOpened) -> None:
        self.snapshot, self._number = snapshot, opened.number
        self.board, self.allowances = snapshot.board.copy(), snapshot.allowances()
        self.worth = worth_at(snapshot.layout, opened.prices)
        self.decisions: list[Decision] = []
        self.advice: list[Decision] = []
        self.touched: set[int] = set()  # slots that this round removes or sends pods to
        # The time keeps names unique even where the log is lost and rounds are numbered afresh.
        self._stem = f"{np.base_repr(snapshot.now // 1000, 36).lower()}-{opened.number}"
        self._prefix = f"new-{self._stem}-"
        if snapshot.settings.mode == "plan":  # shorter, for people to read, but the input may be an earlier plan's end
            self._prefix = f"new-{opened.number}-"
            while any(node.key.startswith(self._prefix) for node in snapshot.nodes):
                self._prefix += "0"
        self._shifted: dict[int, list[str]] = {}  # by topology group: the decisions that change its counts

    def name_of(self, slot: int) -> str:
        nodes = self.snapshot.nodes
        if slot >= len(nodes):
            return f"{self._prefix}{slot - len(nodes) + 1}"
        return (
            nodes[slot].key if self.snapshot.hosts[slot].exists else self.snapshot.hosts[slot].launch or nodes[slot].key
        )

    def add(
        self,
        reason: Reason,
        message: str,
        *,
        remove: Indices,
        opened: Sequence[int],
        order: Indices,
        ceilings: Sequence[Price | None] = (),
        forced: bool = False,
        deadline: Millis = NEVER,
        is_advice: bool = False,
        spare_for: Indices | None = None,  # the pods that a spare launch is sized for, beyond those planned on it
    ) -> None:
        """Write down what has just been carried out on the board: new slots, and pods in the order that they moved."""
        snapshot, where = self.snapshot, self.board.where[order]
        sized_for = [order[where == slot] for slot in opened] if spare_for is None else [spare_for]
        launches: list[Launch] = [
            launch_of(snapshot, self.name_of(slot), int(self.board.row[slot]), pods, ceiling)
            for slot, pods, ceiling in zip(opened, sized_for, ceilings or [None] * len(opened), strict=True)
        ]
        pods = [snapshot.pods[index] for index in order.tolist()]
        names = {slot: self.name_of(slot) for slot in set(where.tolist())}
        pools = tuple(snapshot.pool_of[slot] for slot in remove.tolist())
        is_advice = is_advice or not all(map(snapshot.acts_on, {*pools, *(launch.pool for launch in launches)}))
        identity = f"{self._stem}-{len(self.decisions) + len(self.advice) + 1}"
        decision = Decision(
            identity,
            self._number,
            reason,
            message,
            tuple(snapshot.nodes[slot].key for slot in remove.tolist()),
            tuple(launches),
            tuple(
                Move(p.key, p.uid, p.shape.workload, p.node, names[s])
                for p, s in zip(pods, where.tolist(), strict=True)
            ),
            int(snapshot.price[remove].sum() - offer_prices(snapshot, self.board.row[list(opened)]).sum()),
            self._prerequisites(identity, order) if len(remove) and not forced and not is_advice else (),
            snapshot.now,
            NEVER if forced else snapshot.now + START_WITHIN,
            forced,
            deadline,
            pools,
            spare_for is not None,
        )
        (self.advice if is_advice else self.decisions).append(decision)
        self.touched.update(remove.tolist(), names)

    def _prerequisites(self, identity: str, order: Indices) -> tuple[str, ...]:
        """The earlier decisions without which these moves might break a rule between pods."""
        world, topology, homes = self.snapshot.world, self.snapshot.layout.topology, self.snapshot.layout.homes
        change: Counter[tuple[int, int]] = Counter()
        read: dict[int, int] = {}
        for pod, number in zip(order.tolist(), world.pod_class[order].tolist(), strict=True):
            for group in topology.memberships[number]:
                key = topology.groups[group][0]
                for slot, sign in ((homes[pod], -1), (self.board.where[pod], 1)):
                    if slot != NOWHERE:
                        change[group, slot if key == HOST_KEY else world.domain[key, self.board.row[slot]]] += sign
            for rule, _ in topology.rules[number]:
                # A host that others were kept from or spread over only gets emptier if their decision fails.
                if rule.kind == TOGETHER or topology.groups[rule.group][0] != HOST_KEY:
                    read[rule.group] = rule.kind
        changed = {group for (group, _), by in change.items() if by}
        needed = [group for group, kind in read.items() if kind != SPREAD or group in changed]
        after = {earlier for group in needed for earlier in self._shifted.get(group, ())}
        for group in changed:
            self._shifted.setdefault(group, []).append(identity)
        return tuple(sorted(after))
