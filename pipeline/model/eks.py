"""What an EKS node keeps for itself by default: AL2023, the VPC CNI's pod limit and a 20 GiB disk."""

import math

from pipeline.model import names
from pipeline.model.base import Resources

MIB, GIB = 1 << 20, 1 << 30
DEFAULT_DISK = 20 * GIB
_HYPERVISOR_SHARE = 0.075  # of nominal memory, which the operating system never sees


def reserved_cpu(millicores: int) -> int:
    """6% of the first core, 1% of the second, 0.5% of the next two and 0.25% of the rest."""
    bands = ((0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, millicores, 25))
    return sum(max(0, min(millicores, end) - start) * points // 10_000 for start, end, points in bands)


def reserved_memory(pods: int) -> int:
    return (11 * pods + 255) * MIB


def default_allocatable(millicores: int, nominal_mib: int, pods: int, arch: str) -> Resources:
    seen = nominal_mib - (64 if arch == "arm64" else 0)
    memory = (seen - math.ceil(seen * _HYPERVISOR_SHARE) - 100) * MIB - reserved_memory(pods)
    return {
        names.CPU: millicores - reserved_cpu(millicores),
        names.MEMORY: max(0, memory),
        names.PODS: pods,
        names.STORAGE: 17 * GIB,
    }
