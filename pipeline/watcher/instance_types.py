"""What follows from an instance type's name and size, where a catalog says no more."""

import re
from collections.abc import Iterable

from pipeline.model import names
from pipeline.model.catalog import Catalog, InstanceType

AWS_LABEL = "karpenter.k8s.aws/instance-"
AWS_LABELS = tuple(
    AWS_LABEL + trait
    for trait in (
        *("cpu-manufacturer", "cpu-sustained-clock-speed-mhz", "hypervisor", "capability-flex", "tenancy"),
        *("local-nvme", "ebs-bandwidth", "network-bandwidth", "encryption-in-transit-supported"),
        *("gpu-name", "gpu-manufacturer", "gpu-count", "gpu-memory"),
        *("accelerator-name", "accelerator-manufacturer", "accelerator-count"),
    )
)
_EC2_NAME = re.compile(r"(([a-z]+)(?:-[0-9]+tb)?([0-9]+)([a-z0-9-]*))\.([a-z0-9-]+)")


def implied_labels(name: str, millicores: int, memory_mib: int) -> dict[str, str]:
    labels = {
        names.INSTANCE_TYPE: name,
        names.OS: "linux",
        names.ARCH: "amd64",
        f"{AWS_LABEL}cpu": str(-(-millicores // 1000)),
        f"{AWS_LABEL}memory": str(memory_mib),
    }
    if parts := _EC2_NAME.fullmatch(name):
        family, category, generation, traits, size = parts.groups()
        if family == "a1" or traits.startswith("g") or (category == "mac" and generation != "1"):
            labels[names.ARCH] = "arm64"
        own = {"family": family, "category": category, "generation": generation, "size": size}
        labels |= {AWS_LABEL + key: value for key, value in own.items()}
    return labels


def usual_pod_limit(name: str, millicores: int) -> int:
    """What the VPC CNI allows on most EC2 types of this size, and elsewhere the kubelet's default."""
    parts = _EC2_NAME.fullmatch(name)
    if parts is None:
        return 110
    if small := {"nano": 4, "micro": 4, "small": 11, "medium": 17 if millicores > 1000 else 8}.get(parts[5]):
        return small
    return next((pods for most, pods in ((2, 29), (8, 58), (48, 234)) if millicores <= most * 1000), 737)


def catalog_of(types: Iterable[InstanceType], label_keys: Iterable[str] = ()) -> Catalog:
    ordered = tuple(sorted(types, key=lambda each: each.name))
    return Catalog("catalog", ordered, tuple(sorted(set(label_keys).union(*(each.labels for each in ordered)))))
