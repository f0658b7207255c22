"""Seeded clusters for the demo, the simulation, the tests and the benchmarks.

The fleet is drawn first, each node with a level that it may be filled to. Apps are then dealt onto it until it is full.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from pipeline.model import names
from pipeline.model.events import AnyObject
from pipeline.simulation.blueprint import ZONES, App, Host, Pool, Rule
from pipeline.simulation.machines import catalog_csv, ordinary_types, special_types
from pipeline.simulation.manifests import Manifest, write_cluster
from pipeline.watcher.catalog import read_catalog
from pipeline.watcher.convert import from_dicts

_USUAL_RULES: dict[Rule, int] = {"free": 11, "zone-spread": 5, "one-zone": 2, "apart": 2}
_TRIES_PER_POD = 6
_REFUSALS_TO_CLOSE = 14  # a node that has turned this many pods away counts as full


@dataclass(frozen=True)
class Profile:
    fill: tuple[float, float] = (0.4, 0.95)  # the range of the nodes' levels
    rules: dict[Rule, int] = field(default_factory=lambda: _USUAL_RULES)  # by weight
    types: int = 120
    cores: tuple[int, ...] = (8, 16, 32)  # of the nodes
    pending_per_node: int = 0
    stateful: float = 0.0  # the share of apps that are StatefulSets with disks
    unique_shapes: bool = False  # small apps, each with requests of its own
    awkward: bool = False  # spot, limits, timers, and pods that must not be moved
    special: bool = False  # GPUs and hugepages


PROFILES = {
    "slack": Profile(),
    "full": Profile(fill=(1, 1)),
    "burst": Profile(fill=(1, 1), pending_per_node=12),
    "anti-affinity": Profile(rules={"apart": 6, "apart-from-team": 2, "free": 2}),
    "hostname-spread": Profile(rules={"host-spread": 8, "free": 2}),
    "volumes": Profile(stateful=0.6),
    "shapes": Profile(unique_shapes=True),
    "types": Profile(types=1400),
    "mixed": Profile(
        (0.15, 0.7), _USUAL_RULES | {"host-spread": 1}, types=15, cores=(4, 8), stateful=0.15, awkward=True
    ),
    "small": Profile((0.3, 0.9), {"free": 4, "apart": 1}, types=30, cores=(4, 8)),
    "demo": Profile((0.3, 0.85), types=15, stateful=0.05, special=True),
}


@dataclass(frozen=True)
class Scenario:
    manifests: list[Manifest]
    catalog: str  # CSV

    def objects(self) -> list[AnyObject]:
        with TemporaryDirectory() as folder:
            (path := Path(folder, "catalog.csv")).write_text(self.catalog)
            return [*from_dicts(self.manifests), read_catalog(path)]

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "cluster.json").write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": self.manifests}))
        (folder / "catalog.csv").write_text(self.catalog)


def generate(profile: str, nodes: int, seed: int = 1) -> Scenario:
    return _Generator(PROFILES[profile], nodes, Random(seed)).scenario()


class _Generator:
    def __init__(self, profile: Profile, nodes: int, random: Random) -> None:
        self.profile, self.nodes, self.random = profile, nodes, random
        self.types = sorted(ordinary_types(profile.types), key=lambda kind: (kind.price, kind.name))
        budget = "10%" if nodes >= 50 else "20%"
        self.pools = [Pool("general", budget=budget), Pool("batch", tainted=True, budget=budget)]
        self.hosts: list[Host] = []
        self.apps: list[App] = []
        if profile.awkward:
            self.pools[1].capacity_types = names.ON_DEMAND, names.SPOT
            for pool in self.pools:
                pool.budget = random.choice(["1", "2", "25%", "50%", "100%"])
                pool.consolidate_after = random.choice(["0s", "0s", "20s"])

    def scenario(self) -> Scenario:
        profile, (general, batch) = self.profile, self.pools
        special = self.nodes // 10 if profile.special else 0
        batch_nodes = self.nodes // (3 if profile.awkward else 7)
        self._populate(general, self.nodes - batch_nodes - special)
        self._populate(batch, batch_nodes)
        if profile.fill[0] == 1:
            for host in self.hosts:
                host.kind = next(filter(host.fits_on, self.types))
        self._add_pending(profile.pending_per_node * self.nodes)
        if profile.awkward and self.random.random() < 0.4:
            cores = sum(host.kind.cores for host in self.hosts if host.pool is general)
            general.cpu_limit = cores + self.random.choice([0, 8, 32])
        if profile.special:
            self._add_special(special)
        manifests = list(write_cluster(self.pools, self.hosts, self.apps))
        return Scenario(manifests, catalog_csv(self.types, spot=profile.awkward))

    def _populate(self, pool: Pool, count: int) -> None:
        random, sizes = self.random, self.profile.cores
        usual = [kind for kind in self.types if kind.cores in sizes and kind.generation <= 8]
        weights = [(3 if kind.category == "std" else 1) / kind.cores**0.5 for kind in usual]
        levels: dict[Host, float] = {}
        for number, kind in enumerate(random.choices(usual, weights, k=count)):
            host = Host(f"{pool.name}-{number:04}", pool, ZONES[number % 3], kind, random.choice(pool.capacity_types))
            levels[host] = random.uniform(*self.profile.fill)
        self.hosts += levels
        open_hosts = {zone: [host for host in levels if host.zone == zone] for zone in ZONES}
        refusals = dict.fromkeys(levels, 0)

        def find_host(app: App, zone: str) -> Host | None:
            for host in random.sample(open_hosts[zone], min(_TRIES_PER_POD, len(open_hosts[zone]))):
                if host.accepts(app, levels[host]):
                    return host
                refusals[host] += 1
                if refusals[host] == _REFUSALS_TO_CLOSE:
                    open_hosts[zone].remove(host)
            return None

        while zones := [zone for zone in ZONES if open_hosts[zone]]:
            app, replicas = self._draw_app(pool, random.choice(zones))
            for replica in range(replicas):
                # Dealing the zones in turn, and stopping at the first refusal, keeps a spread within its skew.
                zone = app.zone if app.rule == "one-zone" else ZONES[(ZONES.index(app.zone) + replica) % 3]
                if (found := find_host(app, zone)) is None:
                    break
                found.take(app)
            if app.hosts:
                self._protect(app)
                self.apps.append(app)

    def _draw_app(self, pool: Pool, zone: str) -> tuple[App, int]:
        random, profile, number = self.random, self.profile, len(self.apps)
        grain = 1 if profile.unique_shapes else 50
        millicores = grain * round(min(4000, max(100, random.lognormvariate(6.2, 0.9))) / grain)
        mib = millicores * random.choice([1, 2, 2, 3, 4, 4, 6, 10])
        app = App(f"svc-{number}", f"team-{number % 9}", pool, millicores, mib, zone=zone)
        app.rule = random.choices(list(profile.rules), list(profile.rules.values()))[0]
        replicas = random.randint(1, 3) if profile.unique_shapes else 1 + int(random.expovariate(1 / 9) ** 1.15)
        if random.random() < profile.stateful:
            app.kind, app.has_disks = "StatefulSet", True
        if app.has_disks or app.rule in ("apart", "apart-from-team"):
            replicas = min(replicas, 7 if app.rule == "apart" else 3)
        return app, replicas

    def _protect(self, app: App) -> None:
        random, replicas = self.random, len(app.hosts)
        if replicas > 1 and random.random() < 0.3:
            app.max_unavailable = random.choice([1, 2, 1 + replicas // 5])
        if replicas > 2 or random.random() > (0.12 if self.profile.awkward else 0.02):
            return
        match random.randrange(5) if self.profile.awkward else 0:
            case 0:
                app.annotations = {names.DO_NOT_DISRUPT: "true"}
            case 1:
                app.annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
            case 2:
                app.max_unavailable = 0
            case 3:
                app.kind = "Job"
            case 4:
                app.kind = ""

    def _add_pending(self, pods: int) -> None:
        while pods > 0:
            app, replicas = self._draw_app(self.random.choices(self.pools, [6, 1])[0], self.random.choice(ZONES))
            app.hosts = [None] * min(replicas, pods)
            self.apps.append(app)
            pods -= replicas

    def _add_special(self, nodes: int) -> None:
        """Half-used GPU nodes, and pending pods that need GPUs and hugepages from types that no node has yet."""
        self.types += special_types()
        self.pools += [gpu := Pool("gpu", tainted=True, budget="50%"), network := Pool("network", tainted=True)]
        kind = next(kind for kind in self.types if kind.gpus == 4)
        inference = App("inference", "ml", gpu, 3000, 12_000, gpus=1)
        for number in range(nodes):
            self.hosts.append(Host(f"gpu-{number:04}", gpu, ZONES[number % 3], kind, names.ON_DEMAND))
            for _ in range(self.random.randint(1, 2)):
                self.hosts[-1].take(inference)
        training = App("training", "ml", gpu, 12_000, 48_000, gpus=2, hosts=[None])
        router = App("packet-router", "edge", network, 3000, 4096, hugepages_mib=4096, hosts=[None, None])
        self.apps += [inference, training, router]
