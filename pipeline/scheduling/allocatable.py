"""What a node of some type will offer its pods, before it exists."""

from fractions import Fraction
from math import ceil

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.catalog import InstanceType
from pipeline.model.eks import DEFAULT_DISK, GIB, MIB, reserved_cpu, reserved_memory
from pipeline.model.pools import NodeClass
from pipeline.model.quantity import parse_quantity

_LOCAL_DISK = "karpenter.k8s.aws/instance-local-nvme"


def predict(kind: InstanceType, node_class: NodeClass | None, declared: Resources, shown: Resources) -> Resources:
    """The catalog's figures, then the node class's, then what overlays declare, and above all what nodes showed."""
    if not (node_class or declared or shown) and kind.capacity.keys() <= kind.allocatable.keys():
        return _without_pages(kind.allocatable)
    room = kind.capacity | kind.allocatable
    if node_class:
        room |= _configured(kind, node_class)
    room |= declared | shown
    if names.MEMORY in shown:
        room[names.MEMORY] += _pages(shown)
    return _without_pages(room)


def _pages(room: Resources) -> int:
    return sum(size for name, size in room.items() if name.startswith(names.HUGEPAGES_PREFIX))


def _without_pages(room: Resources) -> Resources:
    pages = _pages(room)
    return room | {names.MEMORY: max(0, room.get(names.MEMORY, 0) - pages)} if pages else room


def _configured(kind: InstanceType, node_class: NodeClass) -> Resources:
    """The catalog assumes Karpenter's default reservations, so each override is applied as a difference from those."""
    room, kube, system = kind.allocatable, node_class.kube_reserved, node_class.system_reserved
    default_pods, cores = room.get(names.PODS, 110), kind.capacity.get(names.CPU, 0)
    pods = node_class.max_pods or (110 if node_class.ami_family.startswith("Windows") else default_pods)
    if node_class.pods_per_core and node_class.ami_family != "Bottlerocket":
        pods = min(pods, node_class.pods_per_core * cores // 1000)

    cpu = room.get(names.CPU, 0) - system.get(names.CPU, 0)
    if names.CPU in kube:
        cpu += reserved_cpu(cores) - kube[names.CPU]

    memory = room.get(names.MEMORY, 0) + reserved_memory(default_pods) + 100 * MIB
    counts_real_pods = node_class.ami_family.startswith(("Bottlerocket", "Windows"))
    memory -= (
        kube.get(names.MEMORY, reserved_memory(pods if counts_real_pods else default_pods))
        + system.get(names.MEMORY, 0)
        + _threshold(node_class.eviction_hard.get("memory.available", "100Mi"), memory)
    )
    changed = {names.PODS: pods, names.CPU: cpu, names.MEMORY: memory}

    local = kind.labels.get(_LOCAL_DISK, "")
    disk = int(local) * 10**9 if node_class.raid0 and local.isdecimal() else node_class.disk
    if disk or names.STORAGE in kube | system or "nodefs.available" in node_class.eviction_hard:
        disk = disk or DEFAULT_DISK
        held_back = kube.get(names.STORAGE, GIB) + system.get(names.STORAGE, 0)
        threshold = _threshold(node_class.eviction_hard.get("nodefs.available", "10%"), disk)
        changed[names.STORAGE] = disk - held_back - threshold
    return {name: max(0, size) for name, size in changed.items()}


def _threshold(written: str, capacity: int) -> int:
    try:
        if not written.endswith("%"):
            return parse_quantity(names.MEMORY, written)
        thousandths = parse_quantity(names.CPU, written[:-1])
    except ValueError:
        return capacity  # the kubelet would not start with it, so the node would hold nothing
    return 0 if thousandths == 100_000 else ceil(Fraction(capacity * thousandths, 100_000))
