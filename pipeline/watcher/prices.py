"""A catalog from Karpenter's metrics, which have every offering's price and need no cloud credentials."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING
from urllib.parse import quote

from pipeline.model import names
from pipeline.model.base import DOLLAR, StowageError
from pipeline.model.catalog import Catalog, InstanceType, Offering
from pipeline.model.eks import DEFAULT_DISK, MIB, default_allocatable
from pipeline.watcher.instance_types import catalog_of, implied_labels, usual_pod_limit

if TYPE_CHECKING:
    from pipeline.watcher.client import KubeClient

_PREFIX = "karpenter_cloudprovider_instance_type_"
_PRICE = f"{_PREFIX}offering_price_estimate"
_SAMPLE = re.compile(rf"{_PREFIX}(?:cpu_cores|memory_bytes|offering_available|offering_price_estimate)\{{[^\r\n]*")
_ATTEMPTS = 12  # each reaches a replica at random, and only the leader has prices


def is_scrape(text: str) -> bool:
    return "# TYPE " in text or _PREFIX in text


def read_scrape(text: str) -> Catalog:
    """Raises ValueError."""
    from prometheus_client.parser import text_string_to_metric_families

    values: dict[str, dict[tuple[str, str, str], float]] = defaultdict(dict)
    try:
        for family in text_string_to_metric_families("\n".join(_SAMPLE.findall(text))):
            for sample in family.samples:
                name, zone, capacity_type = (
                    sample.labels.get(k, "") for k in ("instance_type", "zone", "capacity_type")
                )
                if name and 0 <= sample.value < 1 << 50:
                    values[sample.name.removeprefix(_PREFIX)][name, zone, capacity_type] = sample.value
    except (ValueError, IndexError):
        raise ValueError(f"a line of {_PREFIX}* is not in the Prometheus text format") from None

    offerings = defaultdict(list)
    for (name, zone, capacity_type), price in sorted(values["offering_price_estimate"].items()):
        available = values["offering_available"].get((name, zone, capacity_type), 1)
        if available and capacity_type in (names.ON_DEMAND, names.SPOT):
            offerings[name].append(Offering(capacity_type, round(min(price, 1e6) * DOLLAR) or None, zone))
    types = []
    for name, offered in offerings.items():
        cpu = int(values["cpu_cores"].get((name, "", ""), 0) * 1000)
        memory = int(values["memory_bytes"].get((name, "", ""), 0)) // MIB
        if cpu and memory:
            labels = implied_labels(name, cpu, memory)
            allocatable = default_allocatable(cpu, memory, usual_pod_limit(name, cpu), labels[names.ARCH])
            capacity = allocatable | {names.CPU: cpu, names.MEMORY: memory * MIB, names.STORAGE: DEFAULT_DISK}
            types.append(InstanceType(name, labels, capacity, allocatable, tuple(offered)))
    if not types:
        raise ValueError(f"the metrics have no {_PRICE} with its type's size; only Karpenter's leader has them")
    return catalog_of(types)


def fetch_karpenter_catalog(client: "KubeClient") -> Catalog:
    """Through the API server's proxy to Karpenter's Service."""
    query = {"labelSelector": "app.kubernetes.io/name=karpenter"}
    problem = f"no Service has the label {query['labelSelector']} and a metrics port"
    for service in client.call("GET", "/api/v1/services", query=query).get("items") or ():
        namespace, name = service["metadata"]["namespace"], service["metadata"]["name"]
        ports = [port["name"] for port in service["spec"].get("ports", ()) if "metrics" in port.get("name", "")]
        for _ in range(_ATTEMPTS if ports else 0):
            path = quote(f"/api/v1/namespaces/{namespace}/services/{name}:{ports[0]}/proxy/metrics", safe="/:")
            try:
                return read_scrape(client.read("GET", path).decode(errors="replace"))
            except ValueError as error:
                problem = f"{namespace}/{name}: {error}"
    raise StowageError(f"cannot get prices from Karpenter: {problem}")
