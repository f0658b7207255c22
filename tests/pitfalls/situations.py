"""Small clusters written as Kubernetes manifests and a catalog file, and planned through the real readers."""

import csv
import json
from datetime import datetime

from pipeline.model.control import Settings, Unreadable
from pipeline.planning.explain import explain_node, explain_pod
from pipeline.planning.plan import make_plan
from pipeline.watcher.catalog import read_catalog
from pipeline.watcher.files import read_paths
from tests.stack import manifests

HOST, ZONE, TYPE = "kubernetes.io/hostname", "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"
POOL, CAPACITY_TYPE = "karpenter.sh/nodepool", "karpenter.sh/capacity-type"
EBS = "ebs.csi.aws.com"
NOON = "2026-03-04T12:00:00Z"  # a Wednesday
EC2_CLASS = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}


def millis(time):
    return int(datetime.fromisoformat(time).timestamp() * 1000)


def machine(cpu, price, name=None, gib=None, columns=None):
    """A row of the catalog. Its allocatable is 100m and 1Gi under its nominal size."""
    gib = gib or 4 * cpu
    row = {"name": name or f"m.{cpu}", "arch": "amd64", "vcpu": cpu, "memory_mib": gib * 1024}
    row |= {"alloc_cpu_milli": cpu * 1000 - 100, "alloc_memory_mib": (gib - 1) * 1024}
    return row | {"alloc_ephemeral_gib": 17, "max_pods": 110, "on_demand_usd_per_hour": price} | (columns or {})


TYPES = [machine(2, 0.1), machine(4, 0.2), machine(8, 0.4), machine(16, 0.8), machine(32, 1.6)]


def manifest(api_version, kind, name, namespace=None, **rest):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def annotated(obj, annotations):
    obj["metadata"].setdefault("annotations", {}).update(annotations)
    return obj


def one_of(key, *values, **rest):
    return {"key": key, "operator": "In", "values": list(values), **rest}


def pool(name="general", requirements=(), zones="abc", template=None, labels=None, disruption=None, **spec):
    requirements = [one_of(ZONE, *zones), *requirements] if zones else list(requirements)
    if all(each["key"] != CAPACITY_TYPE for each in requirements):
        requirements.append(one_of(CAPACITY_TYPE, "on-demand"))
    claim = {"nodeClassRef": manifests.NODE_CLASS, "requirements": requirements, "expireAfter": "Never"}
    spec["template"] = {"metadata": {"labels": labels or {}}, "spec": claim | (template or {})}
    spec["disruption"] = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]} | (disruption or {})
    return manifest("karpenter.sh/v1", "NodePool", name, spec=spec)


def ec2_class(name="default", status=None, **spec):
    spec = {"amiSelectorTerms": [{"alias": "al2023@latest"}], **spec}
    return manifest("karpenter.k8s.aws/v1", "EC2NodeClass", name, spec=spec, status=status or {})


def overlay(name, requirements=(), **spec):
    return manifest("karpenter.sh/v1alpha1", "NodeOverlay", name, spec={"requirements": list(requirements), **spec})


def node(name, size=4, room=None, **details):
    """A node of the type that `machine(size, ...)` describes."""
    details.setdefault("instance_type", f"m.{size}")
    built = manifests.node(name, **details)
    built["metadata"]["creationTimestamp"] = manifests.LONG_AGO
    others = {"pods": "110", "ephemeral-storage": "17Gi"} | (room or {})
    built["status"]["capacity"] = others | {"cpu": str(size), "memory": f"{4 * size}Gi"}
    built["status"]["allocatable"] = {"cpu": f"{size * 1000 - 100}m", "memory": f"{4 * size - 1}Gi"} | others
    return built


def container(cpu="100m", requests=None, name="main", **rest):
    return {"name": name, "image": "app", "resources": {"requests": {"cpu": cpu, **(requests or {})}}, **rest}


def pod(name, on=None, cpu="100m", requests=None, owner="ReplicaSet", claims=(), **spec):
    """Running if it is on a node, and otherwise Unschedulable. "web-1" belongs to the app and controller "web"."""
    app = name.rpartition("-")[0] or name
    controller = owner and {"apiVersion": "apps/v1", "kind": owner, "metadata": {"name": app, "uid": app}}
    spec.setdefault("containers", [container(cpu, requests)])
    spec["volumes"] = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    built = manifests.pod(name, on, labels={"app": app}, owner=controller, **spec)
    built["metadata"] |= {"uid": name, "creationTimestamp": manifests.LONG_AGO}
    if on:
        built["status"]["startTime"] = manifests.LONG_AGO
    else:
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        built["status"] = {"phase": "Pending", "conditions": [condition]}
    return built


def pinned(name, on, cpu="100m"):
    return annotated(pod(name, on, cpu), {"karpenter.sh/do-not-disrupt": "true"})


def daemon_set(name, cpu="100m", namespace="default", **spec):
    spec.setdefault("containers", [container(cpu)])
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    return manifest("apps/v1", "DaemonSet", name, namespace, spec={"template": template})


def node_affinity(*requirements):
    terms = {"nodeSelectorTerms": [{"matchExpressions": list(requirements)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def spread(app, key, when="DoNotSchedule", **rest):
    selector = {"matchLabels": {"app": app}}
    return [{"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": selector, **rest}]


def volume(name, zones=""):
    """A bound claim and its volume, with one node selector term for each zone."""
    spec = {"csi": {"driver": EBS, "volumeHandle": name}}
    if zones:
        terms = [{"matchExpressions": [one_of(ZONE, zone)]} for zone in zones]
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
    claim = manifest("v1", "PersistentVolumeClaim", name, "default", spec={"volumeName": f"pv-{name}"})
    return [claim | {"status": {"phase": "Bound"}}, manifest("v1", "PersistentVolume", f"pv-{name}", spec=spec)]


def disruption_budget(app, allowed, **spec):
    status = {"disruptionsAllowed": allowed, "currentHealthy": allowed, "desiredHealthy": 1}
    return manifests.pdb(app, minAvailable=1, **spec) | {"status": status}


def write_files(folder, objects, types=TYPES):
    """Writes cluster.json and catalog.csv, and returns the arguments that make a command read them."""
    (folder / "cluster.json").write_text(json.dumps({"kind": "List", "items": list(objects)}))
    if not types:
        return [str(folder / "cluster.json")]
    with (folder / "catalog.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({column: None for row in types for column in row}))
        writer.writeheader()
        writer.writerows(types)
    return [str(folder / "cluster.json"), "--catalog", str(folder / "catalog.csv")]


class Situation:
    def __init__(self, folder, *objects, types=TYPES, now=NOON, rounds=None, **settings):
        write_files(folder, objects, types)
        self.now = millis(now)
        self.objects = [*read_paths([folder / "cluster.json"]), Settings(**settings)]
        self.objects += [read_catalog(folder / "catalog.csv")] if types else []
        self.unreadable = [found.message for found in self.objects if isinstance(found, Unreadable)]
        self.plan = make_plan(self.objects, self.now, rounds)
        decisions = self.plan.decisions
        self.launches = [launch for decision in decisions for launch in decision.launch]
        self.offerings = [launch.choices[0] for launch in self.launches]
        self.launched = sorted(offering.instance_type for offering in self.offerings)
        self.removed = sorted(name for decision in decisions for name in decision.remove)
        moves = [move for decision in decisions for move in decision.moves]
        self.evicted = sorted(move.pod.removeprefix("default/") for move in moves if move.source)
        self.placed = {move.pod.removeprefix("default/"): move.to for move in moves}
        self.refused = {each.pod.removeprefix("default/"): each.message for each in self.plan.unschedulable}
        self.kept = {verdict.node: verdict for verdict in self.plan.kept}
        self.saving = sum(node.price for node in self.plan.before) - sum(node.price for node in self.plan.after)
        self.notes = "\n".join(self.plan.notes)

    def explain_pod(self, name):
        return explain_pod(self.objects, self.now, f"default/{name}")

    def explain_node(self, name):
        return explain_node(self.objects, self.now, name)


def said(explanation):
    return "\n".join((explanation.summary, *explanation.details))


def mentions(message, *words, but_not=()):
    assert [word for word in words if word not in message] == [], message
    assert [word for word in but_not if word.lower() in message.lower()] == [], message
