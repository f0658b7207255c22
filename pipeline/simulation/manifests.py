"""Writes a generated cluster as `kubectl get -o json` would print it."""

import hashlib
import uuid
from collections.abc import Iterator
from datetime import datetime
from typing import Any, TypeAlias

from pipeline.model import names
from pipeline.model.base import HOUR, SECOND, Millis
from pipeline.simulation.blueprint import AGENTS, DISK_DRIVER, DISKS_PER_NODE, App, Host, Pool
from pipeline.simulation.machines import GPU, HUGEPAGES

Manifest: TypeAlias = dict[str, Any]

CREATED = "2026-03-02T09:00:00Z"
NOW: Millis = int(datetime.fromisoformat(CREATED).timestamp()) * SECOND + 24 * HOUR

_API_VERSIONS = {
    **dict.fromkeys(("NodePool", "NodeClaim"), "karpenter.sh/v1"),
    **dict.fromkeys(("ReplicaSet", "StatefulSet", "DaemonSet"), "apps/v1"),
    **dict.fromkeys(("StorageClass", "CSINode"), "storage.k8s.io/v1"),
    "Job": "batch/v1",
    "PodDisruptionBudget": "policy/v1",
}


def write_cluster(pools: list[Pool], hosts: list[Host], apps: list[App]) -> Iterator[Manifest]:
    has_disks = any(app.has_disks for app in apps)
    yield from map(_pool, pools)
    if has_disks:
        yield _object("StorageClass", "disk", provisioner=DISK_DRIVER, volumeBindingMode="WaitForFirstConsumer")
    for host in hosts:
        yield from _machine(host)
        if has_disks:
            driver = {"name": DISK_DRIVER, "nodeID": host.name, "allocatable": {"count": DISKS_PER_NODE}}
            yield _object("CSINode", host.name, spec={"drivers": [driver]})
    for name, (millicores, mib) in AGENTS.items():
        template = _template(name, {names.CPU: f"{millicores}m", names.MEMORY: f"{mib}Mi"})
        template["spec"]["tolerations"] = [{"operator": "Exists"}]
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
        yield (owner := _object("DaemonSet", name, "kube-system", spec=spec))
        yield from (_pod(f"{name}-{host.name}", "kube-system", template, owner, host) for host in hosts)
    for app in apps:
        yield from _app(app)


def _object(kind: str, name: str, namespace: str = "", metadata: Manifest | None = None, **body: Any) -> Manifest:
    uid = uuid.UUID(bytes=hashlib.blake2b(f"{kind}/{namespace}/{name}".encode(), digest_size=16).digest(), version=4)
    identity = {"name": name, "uid": str(uid), "creationTimestamp": CREATED, "resourceVersion": "1"}
    identity |= {"namespace": namespace} if namespace else {}
    return {"apiVersion": _API_VERSIONS.get(kind, "v1"), "kind": kind, "metadata": identity | (metadata or {}), **body}


def _true(*conditions: str) -> list[Manifest]:
    since = {"status": "True", "message": "", "lastTransitionTime": CREATED}
    return [{"type": condition, "reason": condition, **since} for condition in conditions]


def _in(key: str, *values: str) -> Manifest:
    return {"key": key, "operator": "In", "values": list(values)}


def _taints(pool: Pool) -> list[Manifest]:
    return [{"key": "example.com/dedicated", "value": pool.name, "effect": names.NO_SCHEDULE}] if pool.tainted else []


def _claim_spec(pool: Pool) -> Manifest:
    return {
        "nodeClassRef": {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"},
        "requirements": [_in(names.ARCH, "amd64"), _in(names.CAPACITY_TYPE, *pool.capacity_types)],
        "taints": _taints(pool),
        "expireAfter": "Never",
    }


def _pool(pool: Pool) -> Manifest:
    disruption = {
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": pool.consolidate_after,
        "budgets": [{"nodes": pool.budget}],
    }
    limits = {"limits": {names.CPU: str(pool.cpu_limit)}} if pool.cpu_limit else {}
    spec = {"template": {"spec": _claim_spec(pool)}, "disruption": disruption, **limits}
    return _object("NodePool", pool.name, spec=spec)


def _machine(host: Host) -> Iterator[Manifest]:
    kind = host.kind
    labels = {
        names.POOL: host.pool.name,
        names.INSTANCE_TYPE: kind.name,
        names.CAPACITY_TYPE: host.capacity_type,
        names.ZONE: host.zone,
        names.ARCH: "amd64",
        names.OS: "linux",
    }
    both = {names.PODS: str(kind.most_pods), names.STORAGE: "17Gi"} | ({GPU: str(kind.gpus)} if kind.gpus else {})
    room = {
        "capacity": {names.CPU: str(kind.cores), names.MEMORY: f"{kind.gib}Gi", **both},
        "allocatable": {names.CPU: f"{kind.millicores}m", names.MEMORY: f"{kind.mib}Mi", **both},
    }
    provider = {"providerID": f"kwok://{host.name}"}
    conditions = _true("Launched", "Registered", "Initialized", "Ready")
    status = {"nodeName": host.name, "conditions": conditions, **provider, **room}
    yield _object("NodeClaim", f"claim-{host.name}", "", {"labels": labels}, spec=_claim_spec(host.pool), status=status)
    joined = {"labels": labels | {names.HOSTNAME: host.name, names.REGISTERED: "true", names.INITIALIZED: "true"}}
    spec = {"taints": _taints(host.pool), **provider}
    yield _object("Node", host.name, "", joined, spec=spec, status={"conditions": _true("Ready"), **room})


def _template(name: str, requests: dict[str, str]) -> Manifest:
    container = {
        "name": name,
        "image": f"images.example.com/{name}:2.0",
        "env": [{"name": "LISTEN", "value": ":8000"}, {"name": "TRACE_TAG", "value": name}],
        "ports": [{"name": "web", "containerPort": 8000, "protocol": "TCP"}],
        "resources": {
            "requests": requests,
            "limits": {key: size for key, size in requests.items() if key != names.CPU},
        },
    }
    spec = {"containers": [container], "terminationGracePeriodSeconds": 30}
    return {"metadata": {"labels": {"app": name}}, "spec": spec}


def _app_template(app: App) -> Manifest:
    requests = {names.CPU: f"{app.millicores}m", names.MEMORY: f"{app.mib}Mi"}
    requests |= {GPU: str(app.gpus)} if app.gpus else {}
    requests |= {HUGEPAGES: f"{app.hugepages_mib}Mi"} if app.hugepages_mib else {}
    template = _template(app.name, requests)
    metadata, spec, peers = template["metadata"], template["spec"], {"app": app.name}
    if app.annotations:
        metadata["annotations"] = app.annotations
    if app.pool.tainted:
        spec |= {"nodeSelector": {names.POOL: app.pool.name}, "tolerations": _taints(app.pool)}
    if app.rule == "apart-from-team":
        metadata["labels"] |= (peers := {"tier": "exclusive"})
    match app.rule:
        case "one-zone":
            spec["nodeSelector"] = spec.get("nodeSelector", {}) | {names.ZONE: app.zone}
        case "zone-spread" | "host-spread":
            key = names.ZONE if app.rule == "zone-spread" else names.HOSTNAME
            spread = {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
            spec["topologySpreadConstraints"] = [spread | {"labelSelector": {"matchLabels": peers}}]
        case "apart" | "apart-from-team":
            term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": peers}}
            spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return template


def _pod(name: str, namespace: str, template: Manifest, owner: Manifest | None, host: Host | None) -> Manifest:
    metadata = dict(template["metadata"])
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    if host:
        status = {"phase": "Running", "startTime": CREATED, "conditions": _true("PodScheduled", "Ready")}
    else:
        refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        status = {"phase": "Pending", "conditions": [refused]}
    spec = template["spec"] | ({"nodeName": host.name} if host else {})
    return _object("Pod", name, namespace, metadata, spec=spec, status=status)


def _disk(claim: str, namespace: str, zone: str) -> Iterator[Manifest]:
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "disk"}
    size, volume, bound = {"storage": "20Gi"}, f"pv-{claim}", {"phase": "Bound"}
    spec = {"volumeName": volume, "resources": {"requests": size}, **common}
    yield _object("PersistentVolumeClaim", claim, namespace, spec=spec, status=bound)
    spec = {
        "capacity": size,
        "csi": {"driver": DISK_DRIVER, "volumeHandle": volume},
        "claimRef": {"namespace": namespace, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [_in(names.ZONE, zone)]}]}},
    }
    yield _object("PersistentVolume", volume, spec=spec | common, status=bound)


def _app(app: App) -> Iterator[Manifest]:
    template, selector, replicas = _app_template(app), {"matchLabels": {"app": app.name}}, len(app.hosts)
    owner = None
    if app.kind:
        count = {"parallelism" if app.kind == "Job" else "replicas": replicas}
        yield (
            owner := _object(app.kind, app.name, app.team, spec={"selector": selector, "template": template} | count)
        )
    for ordinal, host in enumerate(app.hosts):
        pod = _pod(f"{app.name}-{ordinal}", app.team, template, owner, host)
        if app.has_disks:
            claim = f"data-{app.name}-{ordinal}"
            pod["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]
            yield from _disk(claim, app.team, host.zone if host else app.zone)
        yield pod
    if app.max_unavailable is not None:
        healthy, desired = replicas - app.hosts.count(None), max(0, replicas - app.max_unavailable)
        status = {"expectedPods": replicas, "currentHealthy": healthy, "desiredHealthy": desired}
        status |= {"disruptionsAllowed": max(0, healthy - desired), "observedGeneration": 1}
        spec = {"selector": selector, "maxUnavailable": app.max_unavailable}
        yield _object("PodDisruptionBudget", app.name, app.team, {"generation": 1}, spec=spec, status=status)
