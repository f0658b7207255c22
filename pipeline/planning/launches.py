"""From an offer and its pods to a launch, with the other offerings that would do as well."""

import numpy as np

from pipeline.model import names
from pipeline.model.base import Price, Resources
from pipeline.model.decisions import Choice, Launch
from pipeline.model.quantity import parse_quantity
from pipeline.planning.snapshot import Snapshot
from pipeline.scheduling.labels import Amounts, Indices
from pipeline.scheduling.offers import Site

MOST_CHOICES = 20  # more if minValues or the spot rule need more


def site_of(snapshot: Snapshot, row: int) -> Site:
    offers = snapshot.layout.offers
    return offers.sites[int(offers.site[row - len(snapshot.nodes)])]


def row_of(snapshot: Snapshot, launch: Launch) -> int:
    """The offer that a launch was made from, in a snapshot of the same pools, pods and catalog."""
    offers, choice = snapshot.layout.offers, launch.choices[0]
    rows: list[int] = (np.flatnonzero(offers.price == choice.price) + len(snapshot.nodes)).tolist()
    rows = [row for row in rows if choice_of(snapshot, row) == choice]
    return max(rows, key=lambda row: len(offers.labels(row - len(snapshot.nodes)).items() & launch.labels.items()))


def offer_prices(snapshot: Snapshot, rows: Indices) -> Amounts:
    prices: Amounts = snapshot.layout.offers.price[rows - len(snapshot.nodes)]
    return prices


def choice_of(snapshot: Snapshot, row: int) -> Choice:
    offers, offer, site = snapshot.layout.offers, row - len(snapshot.nodes), site_of(snapshot, row)
    kind = offers.machines[offers.machine[offer]].kind
    return Choice(kind.name, site.zone, site.capacity_type, int(offers.price[offer]))


def alternatives(snapshot: Snapshot, row: int, pods: Indices, ceiling: Price | None) -> Indices:
    """The offers that could stand in for this one, itself first and then by price. Under a ceiling, none estimated."""
    world, offers, first, site = snapshot.world, snapshot.layout.offers, len(snapshot.nodes), site_of(snapshot, row)
    alike = [
        (other.pool.key, other.capacity_type, other.reservation)
        == (site.pool.key, site.capacity_type, site.reservation)
        for other in offers.sites
    ]
    is_alike = np.array(alike)[offers.site]
    if ceiling is not None:
        is_alike &= (offers.price <= ceiling) & ~offers.estimated
    rows = np.flatnonzero(is_alike) + first
    classes = world.pod_class[pods]
    rows = rows[(np.maximum(0, world.room[rows]) >= world.request[classes].sum(axis=0)).all(axis=1)]
    rows = rows[(world.usage[rows] <= world.usage[row]).all(axis=1) & (rows != row)]
    topology = snapshot.layout.topology
    for reach in set(world.reach_of[classes].tolist()):
        rows = rows[world.reach[reach, rows]]
    for number in set(classes.tolist()):
        for group in (*topology.memberships[number], *(rule.group for rule, _ in topology.rules[number])):
            rows = rows[world.domain[topology.groups[group][0], rows] == world.domain[topology.groups[group][0], row]]
    return np.concatenate([[row], rows[np.argsort(offer_prices(snapshot, rows), kind="stable")]]).astype(np.int32)


def lack_of_choice(snapshot: Snapshot, row: int, pods: Indices, ceiling: Price | None, from_spot: bool) -> str:
    """Why this launch would leave the provider too little to choose from, or the empty string."""
    site, settings, table = site_of(snapshot, row), snapshot.settings, snapshot.layout.reach.table
    floors = [each for each in site.pool.requirements if each.min_values and settings.strict_min_values]
    is_spot_to_spot = from_spot and site.capacity_type == names.SPOT
    if not floors and not is_spot_to_spot:
        return ""
    rows = alternatives(snapshot, row, pods, ceiling)
    if is_spot_to_spot and (types := table.variety(names.INSTANCE_TYPE, rows)) < settings.spot_choices:
        return f"replacing spot by spot takes {settings.spot_choices} cheaper types to choose from, and it has {types}"
    for each in floors:
        if (found := table.variety(each.key, rows)) < each.min_values:
            return f"NodePool {site.pool.key} has minValues {each.min_values} for {each.key}, and only {found} would do"
    return ""


def launch_of(snapshot: Snapshot, name: str, row: int, pods: Indices, ceiling: Price | None) -> Launch:
    layout, site, offer = snapshot.layout, site_of(snapshot, row), row - len(snapshot.nodes)
    machine, table = layout.offers.machines[layout.offers.machine[offer]], layout.reach.table
    rows = alternatives(snapshot, row, pods, ceiling)
    prices = offer_prices(snapshot, rows)
    is_chosen = (np.arange(len(rows)) < MOST_CHOICES) & (prices <= prices[0] * 5 // 4)
    floors = {each.key: each.min_values for each in site.pool.requirements if each.min_values}
    wanted = {names.INSTANCE_TYPE: snapshot.settings.spot_choices} if site.capacity_type == names.SPOT else {}
    for key, least in (*floors.items(), *wanted.items()):
        is_chosen[np.sort(np.unique(table.column(key)[0][rows], return_index=True)[1])[:least]] = True
    rows = rows[is_chosen]

    total = snapshot.world.request[snapshot.world.pod_class[pods]].sum(axis=0) + layout.overhead[row]
    requests = {
        resource: amount
        for resource, amount in zip(layout.resources, total.tolist(), strict=False)
        if amount and not resource.startswith(names.ATTACHMENTS_PREFIX)
    }
    pages = {name: _whole_pages(name, requests[name]) for name in site.pool.hugepage_percent if name in requests}
    return Launch(
        name,
        site.pool.key,
        tuple(choice_of(snapshot, each) for each in rows.tolist()),
        layout.offers.labels(offer),
        machine.capacity | pages,
        _with_pages(machine.allocatable, pages),
        requests,
        pages,
        {key: found for key, least in floors.items() if (found := table.variety(key, rows)) < least},
        bool(layout.offers.overlaid[rows - len(snapshot.nodes)].any()),
    )


def _whole_pages(resource: str, amount: int) -> int:
    page = parse_quantity(resource, resource.removeprefix(names.HUGEPAGES_PREFIX))
    return -(-amount // page) * page


def _with_pages(room: Resources, pages: Resources) -> Resources:
    more = sum(size - room.get(name, 0) for name, size in pages.items())
    return room | pages | {names.MEMORY: room.get(names.MEMORY, 0) - more}
