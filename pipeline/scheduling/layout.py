"""Lays nodes, offers and pods out as the arrays that the kernels work on."""

import itertools
from collections.abc import Sequence

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.nodes import Node
from pipeline.model.pods import DaemonSet, Namespace, Pod, PodTerm, Spread
from pipeline.model.selectors import Taint
from pipeline.model.volumes import AttachLimits
from pipeline.scheduling import rules
from pipeline.scheduling.classes import ALL_PREFERENCES, Classes
from pipeline.scheduling.daemons import daemon_shapes
from pipeline.scheduling.labels import Amounts, Indices, LabelTable, Mask
from pipeline.scheduling.limits import Limits
from pipeline.scheduling.offers import Offers
from pipeline.scheduling.reach import Reach
from pipeline.scheduling.topology import Topology

COMMON = (names.CPU, names.MEMORY, names.PODS)  # always the first three resources
# Where pages are sized on demand, they and ordinary memory come out of one total, which is a resource of its own.
MEMORY_AND_PAGES = "memory and hugepages"
PLENTY = 1 << 50  # amounts are capped here, so that sums of them cannot overflow
_MANY_ATTACHMENTS = 1 << 16


class Layout:
    def __init__(self, state: State, nodes: Sequence[Node], pods: Sequence[Pod], spare_slots: int) -> None:
        self.nodes, self.pods = nodes, pods
        self.slot_of = {node.key: slot for slot, node in enumerate(nodes)}
        self.homes: Indices = np.array([self.slot_of.get(pod.node, rules.NOWHERE) for pod in pods], np.int32)
        self.classes = classes = Classes(state, pods)
        self.stays: Mask = np.array([each.shape.stays_with_node for each in classes.all], np.bool_)[classes.of_pod]
        staying = (pods[pod] for pod in np.flatnonzero(self.stays).tolist())
        self.daemons = daemon_shapes(state, (pod for pod in staying if pod.shape.owner.startswith("DaemonSet/")))
        self.offers = Offers(state, _asked_labels(classes))
        self.reach = self._reach()
        self.daemon_rows = [self.reach.passing(self.reach.demands(each.placement)) for each in self.daemons]
        is_offer = np.arange(len(self.reach.table.everywhere)) >= len(nodes)
        for daemon, rows in zip(self.daemons, self.daemon_rows, strict=True):
            self.reach.daemon_ports += [(port, daemon, rows & is_offer) for port in daemon.placement.host_ports]
        for pool in self.offers.pools if state.settings.strict_min_values else ():
            self.reach.varieties += [(each, self.rows_of(pool.key)) for each in pool.requirements if each.min_values]

        asked = [each.requests for each in classes.all] + [daemon.requests for daemon in self.daemons]
        self.resources = [*COMMON, *sorted({name for each in asked for name, _ in each} - set(COMMON))]
        self._sizes_pages = any(pool.hugepage_percent for pool in self.offers.pools)
        requests = self.matrix([dict(each) for each in asked])
        self._request = requests[: len(classes.all)]
        self.allocatable = np.concatenate([self._node_allocatable(state), self._offer_allocatable()])
        self.overhead = np.zeros_like(self.allocatable)
        for rows, request in zip(self.daemon_rows, requests[len(classes.all) :], strict=True):
            self.overhead += np.outer(rows, request)

        self.limits = Limits(self.offers, nodes)
        self.topology = Topology(classes, self.reach, state.all(Namespace))
        self.world, self.board = self._arrays(len(nodes) + spare_slots)
        stricter = classes.twin[ALL_PREFERENCES][classes.of_pod]
        is_content = rules.populate(self.world, self.board, self.homes, stricter)
        # A preference that is met today is kept, and one that is not is no reason to refuse a move.
        self.world = self.world._replace(pod_class=np.where(is_content, stricter, classes.of_pod))
        self._reserve_for_daemons(state)

    @property
    def resource_names(self) -> list[str]:
        return [*self.resources, MEMORY_AND_PAGES] if self._sizes_pages else self.resources

    def rows_of(self, pool: str) -> Mask:
        """The rows that are offers of this pool."""
        own = np.array([site.pool.key == pool for site in self.offers.sites], np.bool_)[self.offers.site]
        return np.concatenate([np.zeros(len(self.nodes), np.bool_), own])

    def matrix(self, amounts: Sequence[Resources], attachments: int = 0) -> Amounts:
        """One row for each set of amounts. `attachments` stands in for an attach limit that a set lacks."""
        columns = []
        for name in self.resources:
            default = attachments if name.startswith(names.ATTACHMENTS_PREFIX) else 0
            columns.append(np.minimum(np.array([each.get(name, default) for each in amounts], np.float64), PLENTY))
        if self._sizes_pages:
            pages = [columns[n] for n, name in enumerate(self.resources) if name.startswith(names.HUGEPAGES_PREFIX)]
            columns.append(sum(pages, columns[1]))
        return np.column_stack(columns).astype(np.int64)

    def sum_by_node(self, pods: Mask, homes: Indices) -> Amounts:
        total = np.zeros((len(self.nodes), self._request.shape[1]), np.int64)
        chosen = np.flatnonzero(pods & (homes >= 0) & (homes < len(self.nodes)))
        for resource in range(total.shape[1]):
            np.add.at(total[:, resource], homes[chosen], self._request[self.classes.of_pod[chosen], resource])
        return total

    def _reach(self) -> Reach:
        nodes, offers = self.nodes, self.offers
        sets = [node.labels | {names.NODE_NAME: node.key} for node in nodes]
        # A new node will have a name, though not one that anything can ask for.
        sets += [site.labels | {names.HOSTNAME: "\0", names.NODE_NAME: "\0"} for site in offers.sites]
        sets += [machine.kind.labels for machine in offers.machines]
        own = np.arange(len(nodes), dtype=np.int32)
        upper = np.concatenate([own, offers.site + len(nodes)])
        lower = np.concatenate([own, offers.machine + len(nodes) + len(offers.sites)])
        taints = [node.taints for node in nodes] + [site.pool.taints for site in offers.sites]
        number_of: dict[tuple[Taint, ...], int] = {}
        numbers = np.array([number_of.setdefault(each, len(number_of)) for each in taints], np.int32)
        return Reach(LabelTable(sets, upper, lower, len(nodes)), list(number_of), numbers[upper])

    def _node_allocatable(self, state: State) -> Amounts:
        limits = state.all(AttachLimits)
        rooms = [
            node.allocatable | {names.ATTACHMENTS_PREFIX + d: most for d, most in limits[node.key].by_driver.items()}
            if node.key in limits
            else node.allocatable
            for node in self.nodes
        ]
        return self.matrix(rooms, _MANY_ATTACHMENTS)

    def _offer_allocatable(self) -> Amounts:
        offers = self.offers
        room = self.matrix([each.allocatable for each in offers.machines], _MANY_ATTACHMENTS)[offers.machine]
        for number, site in enumerate(offers.sites):
            for name, percent in site.pool.hugepage_percent.items():
                if name in self.resources:
                    rows, column = offers.site == number, self.resources.index(name)
                    room[rows, column] = np.maximum(room[rows, column], room[rows, -1] * percent // 100)
        return room

    def _arrays(self, slots: int) -> tuple[rules.World, rules.Board]:
        topology, table = self.topology, self.reach.table
        reach_of = [
            0
            if each.shape.stays_with_node
            else self.reach.of_pod(each.shape.placement, each.mounts, each.strictness > 0)
            for each in self.classes.all
        ]
        columns = [table.column(key) for key in list(topology.keys)[1:]]
        domain = np.array([np.zeros(len(table.everywhere)), *(codes - 1 for codes, _ in columns)], np.int32)
        domains = np.array([slots + 1, *(len(values) - 1 for _, values in columns)])  # one spare host: see `present`
        groups = np.array(topology.groups, np.int32).reshape(-1, 2)
        scopes = np.array(list(topology.scopes), np.int32).reshape(-1, 3)
        count_start, present_start = _starts(domains[groups[:, 0]]), _starts(domains[scopes[:, 1]])
        all_rules = [rule for each in topology.rules for rule, _ in each]
        world = rules.World(
            pod_class=self.classes.of_pod,
            request=self._request,
            reach_of=np.array(reach_of, np.int32),
            reach=np.array(self.reach.rows or [table.everywhere]),
            room=self.allocatable - self.overhead,
            rule_start=_starts([len(each) for each in topology.rules]),
            rules=np.fromiter(itertools.chain(*all_rules), np.int32).reshape(-1, 5),
            member_start=_starts([len(each) for each in topology.memberships]),
            member_of=np.fromiter(itertools.chain(*topology.memberships), np.int32),
            groups=_columns(groups[:, 0], count_start[:-1], groups[:, 1]),
            scopes=_columns(scopes[:, 0], scopes[:, 1], present_start[:-1], domains[scopes[:, 1]], scopes[:, 2]),
            domain=domain,
            limit_of=self.limits.limit_of,
            usage=self.limits.usage,
        )
        free = np.zeros((slots, self._request.shape[1]), np.int64)
        free[: len(self.nodes)] = self.allocatable[: len(self.nodes)]
        return world, rules.Board(
            where=np.full(len(self.pods), rules.NOWHERE, np.int32),
            row=np.arange(slots, dtype=np.int32),
            free=free,
            closures=np.zeros(slots, np.int32),
            counts=np.zeros(count_start[-1], np.int32),
            totals=np.zeros(len(groups), np.int32),
            waiting=np.zeros(len(groups), np.int32),
            present=np.zeros(present_start[-1], np.int32),
            headroom=self.limits.ceilings.copy(),
            trail=np.zeros(len(self.pods), np.int32),
            tally=np.array([0, len(self.nodes), 0], np.int32),
        )

    def _reserve_for_daemons(self, state: State) -> None:
        """Keep room for the DaemonSet pods that a node should have and does not have yet."""
        missing = np.maximum(0, self.overhead[: len(self.nodes)] - self.sum_by_node(self.stays, self.homes))
        if not state.all(DaemonSet):
            # These DaemonSets were guessed from their pods, which no longer say which nodes they are meant for.
            missing[np.isin(np.arange(len(self.nodes)), self.homes[self.stays])] = 0
        self.board.free[: len(self.nodes)] -= missing


def _starts(sizes: Sequence[int] | Amounts) -> Indices:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int32)


def _columns(*columns: Indices | Amounts) -> Indices:
    return np.ascontiguousarray(np.column_stack(columns), np.int32)


def _asked_labels(classes: Classes) -> dict[str, set[str]]:
    """The node label keys that pods or their volumes go by, with the values that they name."""
    asked: dict[str, set[str]] = {}
    placements = {each.shape.placement for each in classes.all}
    terms = {term for each in classes.all for mount in each.mounts for term in mount.node_terms}
    for each in placements:
        terms.update((each.node_selector, *each.node_terms, *(term.selector for term in each.preferred_nodes)))
        between_pods: tuple[Spread | PodTerm, ...] = (*each.spreads, *each.affinity, *each.anti_affinity)
        for rule in between_pods:
            asked.setdefault(rule.topology_key, set())
    for requirement in itertools.chain(*terms):
        asked.setdefault(requirement.key, set()).update(requirement.values)
    return asked
