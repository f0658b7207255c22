"""Reading node classes. Only an EC2NodeClass says more than whether it is ready."""

import re
from typing import Any

import msgspec

from pipeline.model import names
from pipeline.model.pools import NodeClass, Reservation
from pipeline.watcher.fields import (
    Condition,
    Count,
    Expression,
    Fields,
    Identity,
    Quantities,
    Quantity,
    amount,
    amounts,
    digest,
)

_FAMILIES = {family.lower(): family for family in ("AL2", "AL2023", "Bottlerocket")}
_DATA_DEVICES = {"Bottlerocket": "/dev/xvdb", "Windows": "/dev/sda1"}
_PERCENTAGE = re.compile(r"(100|[0-9]{1,2}(\.[0-9]{1,9})?)%")
# What these select is compared through the status instead, so editing them drifts nothing by itself.
_NOT_HASHED = (
    "amiSelectorTerms",
    "subnetSelectorTerms",
    "securityGroupSelectorTerms",
    "capacityReservationSelectorTerms",
    "ipPrefixCount",
)


class ClassCondition(Condition):
    message: str = ""


class ClassStatus(Fields):
    conditions: tuple[ClassCondition, ...] = ()

    @property
    def problem(self) -> str:
        failing = [each for each in self.conditions if each.type == "Ready" and each.status == "False"]
        return (failing[0].message[:1000] or failing[0].reason or "it is not ready") if failing else ""


class RawNodeClass(Fields):
    metadata: Identity
    status: ClassStatus = msgspec.field(default_factory=ClassStatus)


def read_node_class(kind: str, raw: RawNodeClass) -> NodeClass:
    return NodeClass(f"{kind}/{raw.metadata.name}", ready=not raw.status.problem, problem=raw.status.problem)


class Subnet(Fields):
    zone: str = ""


class RawReservation(Fields):
    id: str
    instance_type: str
    availability_zone: str
    state: str = "active"
    available_instance_count: Count = 0


class Image(Fields):
    requirements: tuple[Expression, ...] = ()


class Ec2Status(ClassStatus):
    amis: tuple[Image, ...] = ()
    subnets: tuple[Subnet, ...] = ()
    capacity_reservations: tuple[RawReservation, ...] = ()


class RawEc2NodeClass(Fields):
    metadata: Identity
    spec: dict[str, Any] = {}  # whole, for its digest alone
    status: Ec2Status = msgspec.field(default_factory=Ec2Status)


class Disk(Fields):
    volume_size: Quantity = 0


class DeviceMapping(Fields):
    device_name: str = ""
    root_volume: bool = False
    ebs: Disk = msgspec.field(default_factory=Disk)


class AmiTerm(Fields):
    alias: str = ""


class Kubelet(Fields):
    max_pods: Count = 0
    pods_per_core: Count = 0
    kube_reserved: Quantities = {}
    system_reserved: Quantities = {}
    eviction_hard: dict[str, str] = {}


class Ec2Spec(Fields):
    ami_family: str = ""
    ami_selector_terms: tuple[AmiTerm, ...] = ()
    block_device_mappings: tuple[DeviceMapping, ...] = ()
    instance_store_policy: str = ""
    kubelet: Kubelet = msgspec.field(default_factory=Kubelet)


class _WithSpec(Fields):
    spec: Ec2Spec


def read_ec2_node_class(raw: RawEc2NodeClass) -> NodeClass:
    spec = msgspec.convert({"spec": raw.spec}, _WithSpec).spec  # wrapped, so that an error's path starts at spec
    alias = next((term.alias.partition("@")[0] for term in spec.ami_selector_terms if term.alias), "")
    family, kubelet = spec.ami_family or _FAMILIES.get(alias, alias.capitalize()), spec.kubelet
    thresholds = {key: kubelet.eviction_hard.get(key) for key in ("memory.available", "nodefs.available")}
    for key, threshold in thresholds.items():
        if threshold and not _PERCENTAGE.fullmatch(threshold):
            amount(names.MEMORY, threshold, f"spec.kubelet.evictionHard.{key}")
    boots = [each for image in raw.status.amis for each in image.requirements]
    return NodeClass(
        f"EC2NodeClass/{raw.metadata.name}",
        ready=not raw.status.problem,
        problem=raw.status.problem,
        architectures=tuple(sorted({arch for each in boots if each.key == names.ARCH for arch in each.values})),
        zones=tuple(sorted({subnet.zone for subnet in raw.status.subnets if subnet.zone})),
        ami_family=family,
        disk=_disk(spec.block_device_mappings, family),
        raid0=spec.instance_store_policy == "RAID0",
        max_pods=kubelet.max_pods,
        pods_per_core=kubelet.pods_per_core,
        kube_reserved=amounts(kubelet.kube_reserved, "spec.kubelet.kubeReserved"),
        system_reserved=amounts(kubelet.system_reserved, "spec.kubelet.systemReserved"),
        eviction_hard={key: threshold for key, threshold in thresholds.items() if threshold},
        reservations=tuple(
            Reservation(each.id, each.instance_type, each.availability_zone, each.available_instance_count)
            for each in raw.status.capacity_reservations
            if each.state == "active"
        ),
        spec_hash=digest({key: value for key, value in raw.spec.items() if key not in _NOT_HASHED}),
    )


def _disk(mappings: tuple[DeviceMapping, ...], family: str) -> int:
    device = _DATA_DEVICES.get(family.rstrip("0123456789"), "/dev/xvda")
    by_family = mappings[-1:] if family == "Custom" else [each for each in mappings if each.device_name == device]
    for mapping in (*(each for each in mappings if each.root_volume), *by_family):
        if mapping.ebs.volume_size:
            return amount(names.STORAGE, mapping.ebs.volume_size, "spec.blockDeviceMappings.ebs.volumeSize")
    return 0
