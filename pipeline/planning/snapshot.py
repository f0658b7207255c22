"""The state at one moment, laid out for planning. Once made, it shares nothing that the fold may change."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Millis
from pipeline.model.control import Pause, Unreadable
from pipeline.model.decisions import CONSOLIDATION, Reason
from pipeline.model.pods import Pod
from pipeline.model.pools import NodePool
from pipeline.planning import exemptions, trials
from pipeline.planning.allowances import Allowances
from pipeline.planning.authority import why_not_acted_on
from pipeline.planning.budgets import budget_problem
from pipeline.planning.fleet import hosts_of
from pipeline.planning.holds import held_moves, is_replaced
from pipeline.planning.lifecycle import retirements
from pipeline.planning.market import PROHIBITIVE, Market, market_of
from pipeline.planning.packing import Holes
from pipeline.planning.pins import Pin
from pipeline.planning.worth import worth_at
from pipeline.scheduling.labels import Amounts, Indices, Mask
from pipeline.scheduling.layout import Layout
from pipeline.scheduling.prices import node_prices
from pipeline.scheduling.rules import HOST_KEY, NOWHERE, OPENED, TOGETHER, Board

NONE: Indices = np.zeros(0, np.int32)
MOST_LAUNCHES = 5000  # for pending pods in one round
FIRST_MOVE_MARKUP = 2  # starting a repack takes this many times the saving that finishing one does
_AWAITED = Pin("AwaitingPods", "", "pods are on their way to it")


class Snapshot:
    def __init__(self, state: State, now: Millis, digest: str = "", in_batches: bool = False) -> None:
        ledger, table = state.ledger, state.all(Pod)
        self.now, self.digest, self.settings = now, digest, state.settings
        self.incomplete = state.incompleteness(now)
        self.paused = next((f"paused: {each.reason}".rstrip(": ") for _, each in sorted(state.all(Pause).items())), "")
        self.pools = dict(state.all(NodePool))
        self.last_round, self.published = ledger.last_round, dict(ledger.verdicts)
        self.steering, self.advice, self.unplaced = ledger.steering, ledger.advice, ledger.unplaced
        self.repack_active, self.failed_lately = ledger.repack_active, set(ledger.failed_nodes)
        self.is_repacking = any(flight.decision.reason in CONSOLIDATION for flight in ledger.flights.values())
        self.has_setbacks = bool(ledger.setbacks)
        self.is_bursting = any(flight.decision.spare for flight in ledger.flights.values())

        self.hosts = hosts_of(state, now)
        self.nodes = nodes = [host.node for host in self.hosts]
        self.pool_of = [node.pool for node in nodes]
        self.pods = pods = [
            pod for pod in map(table.__getitem__, sorted(table)) if pod.phase != "Finished" and not pod.gated
        ]
        unbound = np.array([index for index, pod in enumerate(pods) if not pod.node], np.int32)
        self.layout = layout = Layout(state, nodes, pods, min(len(unbound), MOST_LAUNCHES) + len(nodes) // 2 + 64)
        self.world, self.board = layout.world, layout.board
        self.price, self.estimated = node_prices(state, nodes)
        self.worth = worth_at(layout, {})

        self.is_movable: Mask = ~layout.stays
        for pod in np.flatnonzero(np.array([each.terminating for each in layout.classes.all], np.bool_)[self._classes]):
            self.is_movable[pod] &= bool(pods[pod].node) and not is_replaced(pods[pod])
        self._group_tenants()
        self._allowances = Allowances(state, self.hosts, now, in_batches)
        in_flight = {name for flight in ledger.flights.values() for name in flight.decision.remove}
        self.retiring = {
            layout.slot_of[each.node]: each for each in retirements(state, now) if each.node not in in_flight
        }
        self._close_slots(state)
        self._seat(state, unbound[self.is_movable[unbound]])
        self.pins = exemptions.pinned_nodes(state, layout, self.is_movable, now)
        self.exempt = self._exemptions(state)
        self.toll = self._tolls()
        self._scratch: list[Board] = []

    @property
    def _classes(self) -> Indices:
        return self.layout.classes.of_pod

    def tenants_of(self, slot: int) -> Indices:
        """The pods that draining a node would move, hardest first."""
        return self.tenants[self.starts[slot] : self.starts[slot + 1]]

    @contextmanager
    def scratch_board(self) -> Iterator[Board]:
        """A copy for work that leaves it as it was. It is lent again, since a large cluster's takes many megabytes."""
        try:
            board = self._scratch.pop()
        except IndexError:
            board = self.board.copy()
        yield board
        self._scratch.append(board)

    def allowances(self) -> Allowances:
        return copy.deepcopy(self._allowances)

    def largest_group(self, pool: str) -> int:
        return self._allowances.largest[pool, "Underutilized"]

    def acts_on(self, pool: str) -> bool:
        return not why_not_acted_on(self.settings, self.pools.get(pool))

    @property
    def markup(self) -> int:
        return 1 if self.repack_active else FIRST_MOVE_MARKUP

    def holes(self, board: Board, among: Mask | None = None, width: int = 1 << 30) -> Holes:
        """The open slots with room for the least demanding pod, by rising free cpu. `among` covers the nodes only."""
        count = len(self.nodes) if among is not None else board.tally[OPENED]
        is_hole = (board.closures[:count] == 0) & (np.maximum(0, board.free[:count]) >= self._least_request).all(axis=1)
        slots = np.flatnonzero(is_hole if among is None else is_hole & among)
        by_cpu = slots[np.argsort(board.free[slots, 0], kind="stable")].astype(np.int32)
        return self.no_holes._replace(slots=by_cpu, width=width)

    @cached_property
    def no_holes(self) -> Holes:
        return Holes(NONE, np.zeros(len(self.world.request), np.int32), 0)

    @cached_property
    def has_zonal_rules(self) -> Mask:
        """By class: whether it has a rule between pods that looks at more than one host."""
        is_zonal = self.world.groups[self.world.rules[:, 1], 0] != HOST_KEY
        return np.diff(np.concatenate([[0], np.cumsum(is_zonal)])[self.world.rule_start]) > 0

    @cached_property
    def is_ready(self) -> Mask:
        return np.array([host.status == "ready" for host in self.hosts], np.bool_)

    @cached_property
    def market(self) -> Market:
        """For pods that need a node whatever it costs."""
        return market_of(self.layout, self._is_dynamic, self.layout.offers.price)

    @cached_property
    def replacements(self) -> Market:
        """For saving money, which an estimated price cannot be trusted to do."""
        offers = self.layout.offers
        if not offers.estimated.any():
            return self.market
        return market_of(self.layout, self._is_dynamic, np.where(offers.estimated, PROHIBITIVE, offers.price))

    @cached_property
    def _is_dynamic(self) -> Mask:
        offers = self.layout.offers
        return np.array([site.pool.replicas is None for site in offers.sites], np.bool_)[offers.site]

    @cached_property
    def _least_request(self) -> Amounts:
        least: Amounts = self.world.request[np.unique(self._classes[self.is_movable])].min(axis=0, initial=1 << 60)
        return least

    def _group_tenants(self) -> None:
        homes = self.layout.homes
        pods = self.worth.hardest_first(self.world, np.flatnonzero(self.is_movable & (homes >= 0)).astype(np.int32))
        self.tenants: Indices = pods[np.argsort(homes[pods], kind="stable")]
        self.starts: Indices = np.searchsorted(homes[self.tenants], np.arange(len(self.nodes) + 1)).astype(np.int32)

    def _close_slots(self, state: State) -> None:
        unknown = {each.node for each in state.all(Unreadable).values()}
        for slot, host in enumerate(self.hosts):
            if host.status in ("down", "leaving") or slot in self.retiring or host.node.key in unknown:
                self.board.closures[slot] = 1
        # Pods that must be together leave one at a time, so the first to move cannot start the group afresh.
        together = np.unique(self.world.rules[self.world.rules[:, 0] == TOGETHER, 1])
        self.board.totals[together[self.board.totals[together] > 1]] += len(self.pods)

    def _seat(self, state: State, waiting: Indices) -> None:
        """Give room to the pods that are on their way: by a decision, from a leaving node, or new."""
        layout, board, pods = self.layout, self.board, self.pods
        leaving = [n for n, host in enumerate(self.hosts) if host.status == "leaving" and n not in self.retiring]
        moving = np.concatenate([waiting, *map(self.tenants_of, leaving)])
        self.seated = self.homeless = NONE
        if not len(moving) and not leaving:
            return
        moving = self.worth.hardest_first(self.world, moving)
        held = held_moves(state, (pods[index] for index in waiting.tolist()))
        slot_of = layout.slot_of | {host.launch: slot for slot, host in enumerate(self.hosts) if host.launch}
        wanted = [held[pods[n].key].to if pods[n].key in held else pods[n].nominated_node for n in moving.tolist()]
        targets = np.array([slot_of.get(name, trials.UNPLACED) for name in wanted], np.int32)
        holes, remove = self.holes(board, width=8), np.array(leaving, np.int32)
        _, order, _ = trials.carry_out(
            self.world, board, self.worth, holes, remove, NONE, moving, targets, layout.homes, False
        )
        self.seated = order[layout.homes[order] == NOWHERE]

        # The scheduler can take a minute to refuse a whole burst, and nodes bought piecemeal cost more.
        is_refusing = any(pods[index].unschedulable for index in waiting.tolist())

        def needs_a_node(pod: Pod) -> bool:
            if move := held.get(pod.key):
                # A successor with no place is given its node back, and the others' nodes are coming.
                return not move.source and move.to in slot_of and self.hosts[slot_of[move.to]].status == "ready"
            is_refused = pod.unschedulable or (is_refusing and pod.shape.scheduler == names.DEFAULT_SCHEDULER)
            return self.settings.mode == "plan" or (is_refused and not pod.nominated_node)

        left = waiting[board.where[waiting] == NOWHERE].tolist()
        self.homeless = np.array([index for index in left if needs_a_node(pods[index])], np.int32)

    def _exemptions(self, state: State) -> dict[int, Pin]:
        where, exempt = self.board.where, {}
        awaiting = set(where[where != self.layout.homes].tolist())
        tenants, starts = [self.pods[pod] for pod in self.tenants.tolist()], self.starts.tolist()
        for slot, host in enumerate(self.hosts):
            pool, pods = self.pools.get(self.pool_of[slot]), tenants[starts[slot] : starts[slot + 1]]
            if retirement := self.retiring.get(slot):
                pin = self.pins.get(slot) or Pin(retirement.reason, "", "")
                message = retirement.message + (f", but it cannot be drained: {pin.message}" if pin.message else "")
                exempt[slot] = pin._replace(message=message)
            elif found := (
                exemptions.by_status(state, host, pool)
                or self.pins.get(slot)
                or self._by_budget(self.pool_of[slot], bool(pods))
                or exemptions.by_timers(state, host, pool, pods, self.now)
                or (_AWAITED if slot in awaiting else None)
            ):
                exempt[slot] = found
        return exempt

    def _by_budget(self, pool: str, has_pods: bool) -> Pin | None:
        reason: Reason = "Underutilized" if has_pods else "Empty"
        if self._allowances.allowed[pool, reason]:
            return None
        problem = budget_problem(self.pools[pool])
        return Pin("Budget", f"NodePool {pool}", problem or f"NodePool {pool} has a budget of 0 for {reason} just now")

    def _tolls(self) -> Amounts:
        """By node: the saving that evicting its pods must bring."""
        priority = np.array([each.shape.priority for each in self.layout.classes.all], np.int64)[self._classes]
        deletion_cost = np.array([pod.deletion_cost for pod in self.pods], np.int64)
        # In thousandths of a plain pod, on Karpenter's scale. No eviction is free here.
        weight = np.clip(1000 + (deletion_cost * 1000 >> 27) + (priority * 1000 >> 25), 100, 10_000)
        running = np.concatenate([[0], np.cumsum(weight[self.tenants])])
        load = running[self.starts[1:]] - running[self.starts[:-1]]
        toll = load * self.settings.eviction_price // 1000
        pool_of = np.array(self.pool_of, np.str_)
        for name, pool in self.pools.items():
            own = pool_of == name
            if pool.eviction_price is not None:
                toll[own] = load[own] * min(pool.eviction_price, 1 << 36) // 1000
            if pool.policy == "Balanced" and own.any():
                # Its share of the pool's cost must be at least half its share of the pool's disruption.
                least = -(-self.price[own].sum() * (1000 + load[own]) // (2 * (1000 + load[own]).sum()))
                toll[own] = np.where(load[own] > 0, np.maximum(toll[own], least), 0)
        tolls: Amounts = toll
        return tolls
