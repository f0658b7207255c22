"""An invented cloud's instance types, priced the way real ones are: by core and by GiB, with a premium by family."""

import csv
import io
from dataclasses import dataclass
from itertools import islice, product

GPU = "nvidia.com/gpu"
HUGEPAGES = "hugepages-2Mi"

# GiB for each core, by category.
_CATEGORIES = {"cpu": 2, "std": 4, "mem": 8}
_CORES = (2, 4, 8, 16, 32)
_DOLLARS_PER_CORE, _DOLLARS_PER_GIB, _DOLLARS_PER_GPU = 0.031, 0.0041, 0.62
_SPOT_SHARE = 0.38


@dataclass(frozen=True)
class MachineType:
    category: str
    generation: int
    cores: int
    gib: int
    gpus: int = 0
    hugepages_mib: int = 0

    @property
    def family(self) -> str:
        return f"{self.category}{self.generation}"

    @property
    def name(self) -> str:
        return f"{self.family}.{self.cores}c"

    @property
    def price(self) -> float:
        premium = 1 + (self.generation * 37 + len(self.category) * self.gib // self.cores * 11) % 29 / 100
        parts = self.cores * _DOLLARS_PER_CORE + self.gib * _DOLLARS_PER_GIB + self.gpus * _DOLLARS_PER_GPU
        return round(parts * premium, 4)

    @property
    def most_pods(self) -> int:
        return min(110, 16 + 6 * self.cores)

    @property
    def millicores(self) -> int:
        """Allocatable."""
        return self.cores * 995 - 70

    @property
    def mib(self) -> int:
        """Allocatable, before hugepages are taken out."""
        return self.gib * 940 - 350 - 8 * self.most_pods


def ordinary_types(count: int) -> list[MachineType]:
    shapes = product(range(1, count + 1), _CATEGORIES.items(), _CORES)
    return [MachineType(name, age, cores, cores * ratio) for age, (name, ratio), cores in islice(shapes, count)]


def special_types() -> list[MachineType]:
    with_gpus = [MachineType("gpu", 1, 8 * gpus, 32 * gpus, gpus=gpus) for gpus in (1, 2, 4, 8)]
    return [*with_gpus, *(MachineType("net", 1, cores, 4 * cores, hugepages_mib=1024 * cores) for cores in (8, 16))]


def catalog_csv(types: list[MachineType], spot: bool) -> str:
    rows = [
        {
            "name": kind.name,
            "category": kind.category,
            "family": kind.family,
            "generation": kind.generation,
            "size": f"{kind.cores}c",
            "arch": "amd64",
            "vcpu": kind.cores,
            "memory_mib": kind.gib * 1024,
            "alloc_cpu_milli": kind.millicores,
            "alloc_memory_mib": kind.mib,
            "alloc_ephemeral_gib": 17,
            "max_pods": kind.most_pods,
            "accelerator_resource": GPU if kind.gpus else "",
            "accelerator_count": kind.gpus,
            "accelerator_name": "",
            "on_demand_usd_per_hour": kind.price,
        }
        | ({"spot_usd_per_hour": round(kind.price * _SPOT_SHARE, 4)} if spot else {})
        | ({HUGEPAGES: f"{kind.hugepages_mib}Mi"} if kind.hugepages_mib else {})
        for kind in types
    ]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(column for row in rows for column in row)), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()
