"""What a plan assumed or estimated, and signs that its input is partial."""

from collections.abc import Iterator

from pipeline.cluster.state import State
from pipeline.model.control import Unreadable
from pipeline.model.pods import DisruptionBudget
from pipeline.model.pools import NodeClass
from pipeline.planning.budgets import budget_problem
from pipeline.planning.snapshot import Snapshot
from pipeline.planning.wording import counted, listed
from pipeline.scheduling.prices import ESTIMATE_RULE

MOST_UNREADABLE_SHOWN = 20
_SYSTEM_NAMESPACES = {"kube-system", "default"}


def notes_on(state: State, snapshot: Snapshot) -> tuple[str, ...]:
    return (*_gaps(state, snapshot), *_assumptions(state, snapshot))


def _gaps(state: State, snapshot: Snapshot) -> Iterator[str]:
    unreadable = [each.message for _, each in sorted(state.all(Unreadable).items())]
    yield from unreadable[:MOST_UNREADABLE_SHOWN]
    if len(unreadable) > MOST_UNREADABLE_SHOWN:
        yield f"{counted(len(unreadable) - MOST_UNREADABLE_SHOWN, 'more object')} could not be read."
    signs = []
    namespaces = sorted({each.shape.namespace for each in snapshot.layout.classes.all})
    if not namespaces:
        signs.append("it has no pods")
    elif set(namespaces) <= _SYSTEM_NAMESPACES or len(namespaces) < 2:
        signs.append(f"it has pods only in the namespace{'s' * (len(namespaces) > 1)} {listed(namespaces)}")
    if not state.all(DisruptionBudget):
        signs.append("it has no PodDisruptionBudgets")
    if strays := sum(bool(snapshot.pods[pod].node) for pod in (snapshot.layout.homes < 0).nonzero()[0].tolist()):
        signs.append(f"it lacks the nodes of {counted(strays, 'pod')}")
    if signs and snapshot.nodes:
        yield f"The input looks partial, which overstates savings: {listed(signs)}."


def _assumptions(state: State, snapshot: Snapshot) -> Iterator[str]:
    offers = snapshot.layout.offers
    if not any(offering.price is not None for kind in offers.catalog.types for offering in kind.offerings):
        yield "No catalog gives prices, so the instance types are those seen among the nodes."
    if snapshot.estimated.any() or (len(snapshot.homeless) and offers.estimated.any()):
        yield f"A missing price is estimated at {ESTIMATE_RULE}. No node is replaced on an estimate."
    if unmanaged := sum(pool not in snapshot.pools for pool in snapshot.pool_of):
        yield f"No NodePool in the input owns {counted(unmanaged, 'node')}; what is said of those is advice only."
    if offers.sites and not any(offering.zone for kind in offers.catalog.types for offering in kind.offerings):
        where = listed(offers.zones, 6) if offers.zones != [""] else "one unnamed zone"
        yield f"The catalog names no zones, so every type is taken to be offered in {where}."
    known = {"", *(key.partition("/")[2] for key in state.all(NodeClass))}
    named = sorted({pool.node_class.partition("/") for pool in offers.pools if pool.key not in offers.problems})
    if defaulted := [f"{kind or 'NodeClass'} {name}" for kind, _, name in named if name not in known]:
        yield f"Defaults are assumed for {listed(defaulted)}, which the input lacks."
    for pool in offers.pools:
        if problem := offers.problems.get(pool.key):
            yield f"NodePool {pool.key} can launch nothing: {problem}."
        if problem := budget_problem(pool):
            yield f"No node of NodePool {pool.key} is disrupted: {problem}."
        if pool.hugepage_percent:
            yield f"NodePool {pool.key} sizes hugepages on demand, which only --provider ec2 supports."
