"""A pod's effective requests, as kube-scheduler counts them.

With a 2-CPU init container after a 1-CPU sidecar, and a 1-CPU app: starting takes 3 and running 2, so it takes 3.
Amounts are summed in thousandths and rounded up once, since that is the precision that the API server keeps.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.quantity import LARGEST, is_bytes, parse_quantity, suffix_of
from pipeline.watcher.fields import FieldError, Quantities
from pipeline.watcher.pod_fields import Container, ContainerStatus, PodSpec


class Resize(NamedTuple):
    """What the kubelet has granted to the running containers, which may differ from their spec."""

    granted: Mapping[str, ContainerStatus]
    infeasible: bool


NO_RESIZE = Resize({}, False)


def effective_requests(spec: PodSpec, resize: Resize, field: str) -> tuple[tuple[str, int], ...]:
    running: Resources = {}
    starting: Resources = {}
    for index, container in enumerate(spec.init_containers):
        place = f"{field}.initContainers[{index}]"
        if container.restart_policy == "Always":
            running = _plus(running, _needs(container, resize, place))
        else:
            starting = _most(starting, _plus(running, _needs(container, NO_RESIZE, place)))
    for index, container in enumerate(spec.containers):
        running = _plus(running, _needs(container, resize, f"{field}.containers[{index}]"))
    total = _most(running, starting)
    if spec.resources:
        # A pod-level limit stands in for a request that neither the pod nor a container makes.
        limits = _thousandths(spec.resources.limits, f"{field}.resources.limits")
        whole = {name: size for name, size in limits.items() if name not in total or _is_hugepages(name)}
        whole |= _thousandths(spec.resources.requests, f"{field}.resources.requests")
        total |= {
            name: size for name, size in whole.items() if name in (names.CPU, names.MEMORY) or _is_hugepages(name)
        }
    if spec.overhead:
        total = _plus(total, _thousandths(spec.overhead, f"{field}.overhead"))
    total[names.PODS] = 1000
    rounded = [(name, size if name == names.CPU else -(-size // 1000)) for name, size in sorted(total.items())]
    return tuple([(name, min(size, LARGEST)) for name, size in rounded if size])


def written_units(spec: PodSpec) -> tuple[tuple[str, str], ...]:
    """The suffix of each request in bytes. The pod's own comes first, then its containers' in order."""
    units: dict[str, str] = {}
    for needs in [spec.resources, *[container.resources for container in spec.containers + spec.init_containers]]:
        if needs:
            for name, written in (needs.limits | needs.requests).items():
                if name not in units and is_bytes(name) and (suffix := suffix_of(written)):
                    units[name] = suffix
    return tuple(sorted(units.items()))


def _needs(container: Container, resize: Resize, field: str) -> Resources:
    wanted: Resources = {}
    if needs := container.resources:
        # The API server copies limits to missing requests, but not in a template or a manifest.
        wanted = _thousandths(needs.limits, f"{field}.resources.limits")
        wanted |= _thousandths(needs.requests, f"{field}.resources.requests")
    status = resize.granted.get(container.name)
    if status is None or status.resources is None:
        return wanted
    place = f"status.containerStatuses[{container.name}]"
    granted = _most(
        _thousandths(status.resources.requests, f"{place}.resources.requests"),
        _thousandths(status.allocated_resources, f"{place}.allocatedResources"),
    )
    return granted if resize.infeasible else _most(wanted, granted)


def _thousandths(written: Quantities, field: str) -> Resources:
    read = {}
    for name, quantity in written.items():
        try:
            size = parse_quantity(names.CPU, quantity)
        except ValueError as error:
            raise FieldError(f"{field}.{name}", error) from None
        read[name] = size if size < LARGEST else parse_quantity(names.MEMORY, quantity) * 1000
    return read


def _plus(one: Resources, other: Resources) -> Resources:
    return one | {name: size + one.get(name, 0) for name, size in other.items()} if one else other


def _most(one: Resources, other: Resources) -> Resources:
    return one | {name: size for name, size in other.items() if size >= one.get(name, 0)}


def _is_hugepages(resource: str) -> bool:
    return resource.startswith(names.HUGEPAGES_PREFIX)
