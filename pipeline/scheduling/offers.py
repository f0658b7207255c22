"""Every node that could be launched: each pool's instance types, in each zone and capacity type."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.catalog import InstanceType
from pipeline.model.control import Shortage, Unreadable
from pipeline.model.nodes import Node
from pipeline.model.pools import NodeClass, NodeOverlay, NodePool, Reservation
from pipeline.model.selectors import Requirement, matches
from pipeline.scheduling import allocatable, prices
from pipeline.scheduling.labels import Indices, LabelTable, stable_key

_SITE_KEYS = (names.POOL, names.ZONE, names.REGION, names.CAPACITY_TYPE, names.OS, names.ARCH, names.INSTANCE_TYPE)
_PROVIDER_PREFIXES = ("karpenter.", "topology.k8s.aws/")
_MOST_LABEL_VARIANTS = 64


class Site(NamedTuple):
    """What the offers of one pool, zone and capacity type share."""

    pool: NodePool
    zone: str
    capacity_type: str
    labels: dict[str, str]
    reservation: Reservation | None = None


class Machine(NamedTuple):
    """An instance type as one pool configures it."""

    kind: InstanceType
    capacity: Resources
    allocatable: Resources


class Offers:
    """`asked` has the label values that pods select on, for the keys whose value a pool leaves open."""

    def __init__(self, state: State, asked: Mapping[str, set[str]]) -> None:
        nodes = state.all(Node)
        self.catalog = state.catalog if state.catalog.types else prices.catalog_of(nodes.values())
        self.pools = [pool for _, pool in sorted(state.all(NodePool).items())]
        self.problems: dict[str, str] = {}  # by pool: why it can launch nothing
        self.sites: list[Site] = []
        self.machines: list[Machine] = []
        self._state, self._asked = state, asked
        self._zone_labels = _zone_labels(nodes)
        self._quotes: dict[tuple[str, str], list[tuple[int, int, bool]]] = {}
        self._known_keys = {*_SITE_KEYS, *self.catalog.label_keys, *itertools.chain(*self._zone_labels.values())}
        offerings = [offering for kind in self.catalog.types for offering in kind.offerings]
        self._capacity_types = {offering.capacity_type for offering in offerings}
        self._has_zones = any(offering.zone for offering in offerings)
        self.zones = sorted({offering.zone for offering in offerings} - {""} or _named_zones(state)) or [""]

        found = [np.empty((0, 5), np.int64), *map(self._offers_of, self.pools)]
        site, machine, self.price, estimated, overlaid = np.concatenate(found).T.copy()
        self.site: Indices = site.astype(np.int32)
        self.machine: Indices = machine.astype(np.int32)
        self.estimated, self.overlaid = estimated.astype(np.bool_), overlaid.astype(np.bool_)
        del self._state

    def labels(self, offer: int) -> dict[str, str]:
        labels = self.machines[int(self.machine[offer])].kind.labels | self.sites[int(self.site[offer])].labels
        return {key: labels[stable_key(key)] for key in self._asked if stable_key(key) in labels} | labels

    def _offers_of(self, pool: NodePool) -> np.ndarray:
        """Rows of site, machine, price, whether it is estimated and whether an overlay set it."""
        state, types = self._state, self.catalog.types
        node_class, problem = _node_class(state, pool)
        sites = [] if problem else list(self._sites_of(pool, node_class))
        quoted = [(number, *each) for number, site in enumerate(sites) for each in self._quotes_at(site)]
        site, kind, price, estimated = np.array(quoted, np.int64).reshape(-1, 4).T.copy()
        sets = [site.labels for site in sites] + [kind.labels for kind in types]
        table = LabelTable(sets, site.astype(np.int32), (kind + len(sites)).astype(np.int32), 0)
        allowed = table.everywhere
        bootable = node_class.architectures if node_class else ()
        by_image = (Requirement(names.ARCH, "In", bootable),) if bootable else ()
        for requirement in pool.requirements + _labels_as_requirements(pool) + by_image:
            allowed = allowed & table.passing(requirement)
            if not problem and not allowed.any():
                problem = self._unmet(requirement)
        if problem or not allowed.any():
            self.problems[pool.key] = problem or "no instance type is on offer in its zones"
            return np.empty((0, 5), np.int64)

        is_estimated = estimated.astype(np.bool_)
        overlays = prices.by_precedence(state.all(NodeOverlay).values())
        overlaid = prices.overlay_prices(overlays, table, price, is_estimated)
        declared: dict[int, Resources] = {}
        for overlay in overlays:
            for number in np.unique(kind[table.matching(overlay.requirements)]).tolist() if overlay.capacity else ():
                declared[number] = overlay.capacity | declared.get(number, {})
        used, machine = np.unique(kind[allowed], return_inverse=True)
        rows = [site[allowed] + len(self.sites), machine + len(self.machines), price[allowed]]
        self.sites += sites
        # A type whose attach limit is not known is taken to have the least that any node has shown.
        seen = (each for room in state.memory.learned.values() for each in room.items())
        least = dict(sorted((each for each in seen if each[0].startswith(names.ATTACHMENTS_PREFIX)), reverse=True))
        for number in used.tolist():
            each, more = types[number], declared.get(number, {})
            shown = state.memory.learned.get(f"{pool.key}/{each.name}", {})
            room = least | allocatable.predict(each, node_class, more, shown)
            self.machines.append(Machine(each, room | each.capacity | more, room))
        return np.column_stack([*rows, is_estimated[allowed], overlaid[allowed]])

    def _unmet(self, requirement: Requirement) -> str:
        if not self.catalog.types:
            return "no instance type is known: give a catalog"
        if stable_key(requirement.key) not in self._known_keys:
            return f"the catalog has no label {requirement.key}, so it cannot answer the requirement {requirement}"
        return f"no instance type in the catalog meets its requirement {requirement} along with those before it"

    def _sites_of(self, pool: NodePool, node_class: NodeClass | None) -> Iterable[Site]:
        zones = node_class.zones if node_class and node_class.zones else self.zones
        places: list[tuple[str, str, Reservation | None]] = [
            (zone, capacity_type, None) for zone in zones for capacity_type in (names.ON_DEMAND, names.SPOT)
        ]
        places += [(each.zone, names.RESERVED, each) for each in (node_class.reservations if node_class else ())]
        if names.RESERVED in self._capacity_types:
            places += [(zone, names.RESERVED, None) for zone in zones]
        by_capacity_type = [each for each in pool.requirements if each.key == names.CAPACITY_TYPE]
        fixed = {key: value for key, value in pool.labels.items() if stable_key(key) not in self._known_keys}
        fixed |= {names.POOL: pool.key, names.REGISTERED: "true", names.INITIALIZED: "true"}
        kind, _, name = pool.node_class.partition("/")
        if kind and pool.node_class_group:
            fixed[f"{pool.node_class_group}/{kind.lower()}"] = name
        if names.OS not in self.catalog.label_keys:
            fixed[names.OS] = "linux"
        for chosen in self._open_labels(pool):
            for zone, capacity_type, reservation in places:
                labels = fixed | chosen | {names.CAPACITY_TYPE: capacity_type}
                if zone:
                    labels |= {names.REGION: zone.rstrip("abcdefghijklmnopqrstuvwxyz").rstrip("-"), names.ZONE: zone}
                    labels |= self._zone_labels.get(zone, {})
                if matches(by_capacity_type, labels):
                    yield Site(pool, zone, capacity_type, labels, reservation)

    def _open_labels(self, pool: NodePool) -> Iterable[dict[str, str]]:
        """The ways to fill in the labels of the pool's own invention, where its requirements leave a choice."""
        options: dict[str, list[str]] = {}
        for key in sorted({each.key for each in pool.requirements} - pool.labels.keys()):
            if stable_key(key) in self._known_keys or stable_key(key).startswith(_PROVIDER_PREFIXES):
                continue
            rules = [each for each in pool.requirements if each.key == key]
            tried = [value for each in rules for value in each.values] + sorted(self._asked.get(key, ()))
            tried += [str(int(value) + step) for value in tried if value.isdecimal() for step in (1, -1)] + ["0"]
            values = [value for value in dict.fromkeys(tried) if matches(rules, {key: value})]
            if values and (key in self._asked or not matches(rules, {})):
                options[key] = values if key in self._asked else values[:1]
        variants = itertools.islice(itertools.product(*options.values()), _MOST_LABEL_VARIANTS)
        return [dict(zip(options, values, strict=True)) for values in variants]

    def _quotes_at(self, site: Site) -> Sequence[tuple[int, int, bool]]:
        """Each type on offer at a site, by number, with its price and whether that is an estimate."""
        types, capacity_type = self.catalog.types, site.capacity_type
        zone = site.zone if self._has_zones else ""
        if site.reservation:
            quotes = [(n, 0, False) for n, kind in enumerate(types) if kind.name == site.reservation.instance_type]
        else:
            if (zone, capacity_type) not in self._quotes:
                # A catalog that knows nothing of spot does not mean that there is none.
                listed = capacity_type if capacity_type in self._capacity_types else names.ON_DEMAND
                self._quotes[zone, capacity_type] = [
                    (number, *prices.quote(kind, kind.capacity, capacity_type, zone))
                    for number, kind in enumerate(types)
                    if any(each.capacity_type == listed and each.zone in ("", zone) for each in kind.offerings)
                ]
            quotes = self._quotes[zone, capacity_type]
        resting = self._state.all(Shortage)
        if resting:
            return [each for each in quotes if f"{types[each[0]].name}/{site.zone}/{capacity_type}" not in resting]
        return quotes


def _labels_as_requirements(pool: NodePool) -> tuple[Requirement, ...]:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted(pool.labels.items()))


def _node_class(state: State, pool: NodePool) -> tuple[NodeClass | None, str]:
    """The pool's node class if it is known, and why the pool cannot launch, if it cannot."""
    kind, _, name = pool.node_class.partition("/")
    of_kind = {key: each for key, each in sorted(state.all(NodeClass).items()) if not kind or key.startswith(kind)}
    found = next((each for key, each in of_kind.items() if key.partition("/")[2] == name), None)
    if pool.deleting:
        return found, "it is being deleted"
    for key in (f"NodePool/{pool.key}", f"NodeClass/{pool.node_class}"):
        if key in state.all(Unreadable):
            return found, state.all(Unreadable)[key].message
    is_watched = state.settings.mode != "plan" and kind == "EC2NodeClass" and state.settings.provider != "simulated"
    if found is None and (of_kind or is_watched):
        return None, f"its node class {kind or 'NodeClass'} {name} does not exist"
    if found is None or found.ready:
        return found, ""
    return found, f"its node class {kind} {name} is not ready" + (f": {found.problem}" if found.problem else "")


def _named_zones(state: State) -> set[str]:
    zones = {node.zone for node in state.all(Node).values()}
    for node_class in state.all(NodeClass).values():
        zones.update(node_class.zones)
    for pool in state.all(NodePool).values():
        for each in pool.requirements + _labels_as_requirements(pool):
            if stable_key(each.key) == names.ZONE and each.operator == "In":
                zones.update(each.values)
    return zones - {""}


def _zone_labels(nodes: Mapping[str, Node]) -> dict[str, dict[str, str]]:
    """The labels that follow from a zone, such as its id and its region, as one of its nodes shows them."""
    sample = {nodes[key].zone: nodes[key] for key in sorted(nodes)}
    return {
        zone: {
            key: value
            for key, value in node.labels.items()
            if key.startswith("topology.") and key.endswith(("/zone", "/zone-id", "/region"))
        }
        for zone, node in sample.items()
    }
