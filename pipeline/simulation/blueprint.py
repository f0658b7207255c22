"""A generated cluster in outline, before it is written as manifests."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from pipeline.model import names
from pipeline.simulation.machines import MachineType

ZONES = ("zone-a", "zone-b", "zone-c")
AGENTS = {"network-agent": (60, 96), "node-metrics": (90, 160)}  # DaemonSets: millicores and MiB
DISK_DRIVER = "disk.csi.example.com"
DISKS_PER_NODE = 12

Rule: TypeAlias = Literal["free", "one-zone", "zone-spread", "host-spread", "apart", "apart-from-team"]


@dataclass(eq=False)
class Pool:
    name: str
    tainted: bool = False
    capacity_types: tuple[str, ...] = (names.ON_DEMAND,)
    budget: str = "10%"
    consolidate_after: str = "0s"
    cpu_limit: int = 0


@dataclass(eq=False)
class App:
    name: str
    team: str
    pool: Pool
    millicores: int
    mib: int
    kind: str = "ReplicaSet"  # or StatefulSet or Job; empty for a pod with no controller
    rule: Rule = "free"
    zone: str = ZONES[0]
    gpus: int = 0
    hugepages_mib: int = 0
    has_disks: bool = False
    max_unavailable: int | None = None  # set: it has a PodDisruptionBudget
    annotations: dict[str, str] = field(default_factory=dict)
    hosts: list["Host | None"] = field(default_factory=list)  # of each replica; None while it is pending


@dataclass(eq=False)
class Host:
    name: str
    pool: Pool
    zone: str
    kind: MachineType
    capacity_type: str
    apps: list[App] = field(default_factory=list)  # one entry for each pod
    millicores: int = sum(cpu for cpu, _ in AGENTS.values())
    mib: int = sum(memory for _, memory in AGENTS.values())

    def fits_on(self, kind: MachineType) -> bool:
        return (
            self.millicores <= kind.millicores
            and self.mib <= kind.mib
            and len(AGENTS) + len(self.apps) <= kind.most_pods
        )

    def accepts(self, app: App, fill: float) -> bool:
        kind = self.kind
        if self.millicores + app.millicores > fill * kind.millicores or self.mib + app.mib > fill * kind.mib:
            return False
        if len(AGENTS) + len(self.apps) >= kind.most_pods:
            return False
        if app.gpus and sum(other.gpus for other in self.apps) + app.gpus > kind.gpus:
            return False
        if app.has_disks and sum(other.has_disks for other in self.apps) >= DISKS_PER_NODE:
            return False
        if app.rule == "apart-from-team":
            return not any(other.rule == app.rule and other.team == app.team for other in self.apps)
        return app.rule not in ("apart", "host-spread") or app not in self.apps

    def take(self, app: App) -> None:
        self.millicores += app.millicores
        self.mib += app.mib
        self.apps.append(app)
        app.hosts.append(self)
