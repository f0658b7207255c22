"""Why a pod fits nowhere, from the same rules that found so."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.pods import HostPort, Shape
from pipeline.model.pools import NodePool
from pipeline.model.quantity import show_amounts
from pipeline.model.selectors import Requirement, Taint
from pipeline.planning.launches import lack_of_choice
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.wording import counted, listed, show_against, show_rule, show_terms
from pipeline.scheduling import rules
from pipeline.scheduling.labels import Amounts, Indices, stable_key
from pipeline.scheduling.reach import Demand, TooFewValues
from pipeline.scheduling.volumes import Mount


class Refusals:
    def __init__(self, snapshot: Snapshot, board: rules.Board) -> None:
        self._snapshot, self._board, self._layout = snapshot, board, snapshot.layout
        self._world = snapshot.world._replace(pod_class=snapshot.layout.classes.of_pod)
        self._messages: dict[int, str] = {}

    def message(self, pod: int) -> str:
        if pod in self._layout.classes.mounts:
            return "; ".join(self.parts(pod))
        number = int(self._world.pod_class[pod])
        if number not in self._messages:
            self._messages[number] = "; ".join(self.parts(pod))
        return self._messages[number]

    def parts(self, pod: int) -> list[str]:
        """One for the nodes that exist and one for each pool, unless a single cause rules them all out."""
        if self._snapshot.pods[pod].shape.has_resource_claims:
            return ["it has DRA resource claims, which Stowage cannot place"]
        if cause := self._by_volumes(self._layout.classes.mounts.get(pod, ())):
            return [cause]
        parts = [self.on_nodes(pod)] if self._snapshot.nodes else []
        parts += [f"NodePool {pool.key}: {self.in_pool(pod, pool)}" for pool in self._layout.offers.pools]
        return parts if self._layout.offers.pools else [*parts, "there is no NodePool to launch a node in"]

    def objections(self, pod: int, rows: Indices) -> Indices:
        board = self._board
        if board.tally[rules.OPENED] == len(board.row):  # no slot is left to try an offer in
            board = self._snapshot.board.copy()
        return rules.objections(self._world, board, pod, rows, len(self._snapshot.nodes))

    def on_nodes(self, pod: int) -> str:
        is_open = self._board.closures[: len(self._snapshot.nodes)] == 0
        is_open &= np.arange(len(is_open)) != self._layout.homes[pod]
        rows, cause = self._within_reach(pod, np.flatnonzero(is_open).astype(np.int32), "node")
        if not len(rows):
            return cause or "no other node takes pods"
        which = "node" if len(rows) == is_open.sum() else "node that it may use"
        return (
            self._shortfall(pod, self._layout.allocatable[rows], f"any {which} has")
            or self._shortfall(pod, self._board.free[rows], f"any {which} has free")
            or self._by_rules(pod, rows, f"no {which} has all its requests free at once")
            or f"it fits on {counted(int((self.objections(pod, rows) == rules.FITS).sum()), 'node')}"
        )

    def in_pool(self, pod: int, pool: NodePool) -> str:
        if problem := self._layout.offers.problems.get(pool.key):
            return problem
        if pool.replicas is not None:
            return f"it is a static pool of {counted(pool.replicas, 'node')}"
        rows, cause = self._within_reach(pod, self._offers_of(pool), "instance type")
        cause = cause or self._shortfall(pod, self._world.room[rows], "any of its instance types has room for")
        cause = cause or self._by_rules(pod, rows, "none of its instance types has room for all its requests at once")
        if cause:
            return cause
        rows = rows[self.objections(pod, rows) == rules.FITS]
        row = int(rows[np.argmin(self._layout.offers.price[rows - len(self._snapshot.nodes)])])
        return (
            self._by_limits(rows, row)
            or lack_of_choice(self._snapshot, row, np.array([pod], np.int32), None, False)
            or "a new node would hold it"
        )

    def lacks_only_hugepages(self, pod: int, pool: NodePool) -> tuple[Resources, int] | None:
        """The pages that the pod asks for and the cheapest offer that would hold it, were they declared."""
        resources, request = self._layout.resources, self._world.request[self._world.pod_class[pod]].copy()
        columns = [number for number, name in enumerate(resources) if name.startswith(names.HUGEPAGES_PREFIX)]
        pages = {resources[number]: int(request[number]) for number in columns if request[number]}
        rows, _ = self._within_reach(pod, self._offers_of(pool), "")
        room = np.maximum(0, self._world.room[rows])
        if not pages or (room >= request).all(axis=1).any():
            return None
        request[1] += sum(pages.values())
        request[columns] = 0
        room[:, 1] += room[:, columns].sum(axis=1)
        rows = rows[(room >= request).all(axis=1)]
        prices = self._layout.offers.price[rows - len(self._snapshot.nodes)]
        return (pages, int(rows[np.argmin(prices)])) if len(rows) else None

    def _offers_of(self, pool: NodePool) -> Indices:
        return np.flatnonzero(self._layout.rows_of(pool.key)).astype(np.int32)

    def _by_volumes(self, mounts: Sequence[Mount]) -> str:
        if broken := [f"its claim {mount.claim} {mount.problem}" for mount in mounts if mount.problem]:
            return listed(broken)
        tied = [mount for mount in mounts if mount.node_terms]
        masks = [self._layout.reach.table.matching_any(mount.node_terms) for mount in tied]
        if len({mount.node_terms for mount in tied}) > 1 and not np.all(masks, axis=0).any():
            places = [f"{mount.claim} needs {show_terms(mount.node_terms)}" for mount in tied]
            return f"no one node can mount all its claims: {listed(places, 6)}"
        return ""

    def _within_reach(self, pod: int, rows: Indices, noun: str) -> tuple[Indices, str]:
        """The rows that pass the pod's selectors, taints and volumes. If none does, the rules that shut them out."""
        placement, mounts = self._snapshot.pods[pod].shape.placement, self._layout.classes.mounts.get(pod, ())
        demands = [each for each in self._layout.reach.demands(placement, mounts) if not each.passing[rows].all()]
        left = rows[self._layout.reach.passing(demands)[rows]]
        if len(left) or not len(rows):
            return left, ""
        total = [each for each in demands if not each.passing[rows].any() and not isinstance(each.rule, TooFewValues)]
        causes = listed([self._show_demand(each) for each in total or demands], 4)
        return left, f"every {noun} is ruled out by {causes}"

    def _show_demand(self, demand: Demand) -> str:
        match demand.rule:
            case Requirement(key=key) as requirement:
                is_unknown = (
                    stable_key(key).startswith("karpenter.") and len(self._layout.reach.table.column(key)[1]) < 2
                )
                return f"its need for {requirement}" + (" (the catalog has no such label)" if is_unknown else "")
            case Taint() as taint:
                return f"the taint {taint}, which it does not tolerate"
            case Mount(claim=claim, node_terms=terms):
                return f"its claim {claim}, whose volume needs {show_terms(terms)}"
            case TooFewValues(requirement, found):
                floor = f"minValues of {requirement.min_values} for {requirement.key}"
                return f"the pool's {floor}, of which it can use {found}"
            case (HostPort() as port, Shape() as daemon):
                holder = f"DaemonSet {daemon.namespace}/{daemon.owner.partition('/')[2]}"
                return f"its host port {port.port}/{port.protocol}, which {holder} holds"
            case terms:
                return f"its need for {show_terms(terms)}"

    def _shortfall(self, pod: int, room: Amounts, whose: str) -> str:
        shape, request = self._snapshot.pods[pod].shape, self._world.request[self._world.pod_class[pod]].tolist()
        resources, most = self._layout.resource_names, np.maximum(0, room.max(axis=0)).tolist()
        short = [n for n in range(len(resources)) if request[n] > most[n]]
        causes = []
        for number in [n for n in short if n < len(self._layout.resources)] or short:
            # The total of memory and hugepages is an amount of memory too.
            resource = resources[number] if number < len(self._layout.resources) else names.MEMORY
            asked, had = show_against(shape, resource, request[number], most[number])
            with_pages = "" if resource == resources[number] else ", hugepages included"
            causes.append(f"it needs {asked}{with_pages}, and the most {whose} is {had}")
        return "; ".join(causes)

    def _by_rules(self, pod: int, rows: Indices, no_room: str) -> str:
        found = self.objections(pod, rows)
        if (found == rules.FITS).any():
            return ""
        sources, broken = self._layout.topology.sources, Counter(found[found >= 0].tolist())
        causes = listed([show_rule(sources[rule]) for rule, _ in broken.most_common()])
        return f"wherever there is room, it is kept off by {causes}" if broken else no_room

    def _by_limits(self, rows: Indices, cheapest: int) -> str:
        world, headroom, limits = self._world, self._board.headroom, self._layout.limits
        is_over = world.usage[rows] > np.maximum(0, headroom[world.limit_of[rows]])
        if not is_over.any(axis=1).all():
            return ""
        column = np.argmax(is_over[np.flatnonzero(rows == cheapest)[0]])
        limit = world.limit_of[cheapest, column]
        pool, resource = limits.names[limit]
        if not pool:
            return f"its {resource} is used up"
        amounts = int(limits.ceilings[limit]), max(0, int(headroom[limit])), int(world.usage[cheapest, column])
        ceiling, left, needed = show_amounts(resource, *amounts)
        return f"its limit on {resource} is {ceiling}, of which {left} is left, and a node for this pod takes {needed}"
