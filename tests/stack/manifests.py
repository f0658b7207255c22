"""Builders of small manifests that a real API server accepts. Further keywords go into the spec."""

NODE_CLASS = {"group": "karpenter.kwok.sh", "kind": "KWOKNodeClass", "name": "default"}
LONG_AGO = "2024-01-01T00:00:00Z"


def _manifest(api_version, kind, metadata, **rest):
    metadata = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **rest}


def _true(*types):
    return [
        {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": LONG_AGO}
        for each in types
    ]


def node_class(name="default"):
    return _manifest(
        "karpenter.kwok.sh/v1alpha1", "KWOKNodeClass", {"name": name}, status={"conditions": _true("Ready")}
    )


def node_pool(name="general", requirements=(), consolidate_after="0s", budget="100%", **spec):
    """A pool that has opted in to Stowage."""
    template = {"spec": {"nodeClassRef": NODE_CLASS, "requirements": list(requirements), "expireAfter": "Never"}}
    disruption = {
        "consolidationPolicy": "WhenEmptyOrUnderutilized",
        "consolidateAfter": "Never",
        "budgets": [{"nodes": budget}],
    }
    metadata = {"name": name, "annotations": {"stowage.sh/consolidate-after": consolidate_after}}
    spec = {"template": template, "disruption": disruption, **spec}
    return _manifest("karpenter.sh/v1", "NodePool", metadata, spec=spec, status={"conditions": _true("Ready")})


def node(name, cpu="4", memory="16Gi", pool="general", instance_type="m.4", zone="a", labels=None, ready=True, **spec):
    resources = {"cpu": cpu, "memory": memory, "pods": "110", "ephemeral-storage": "100Gi"}
    own_labels = {
        "kubernetes.io/hostname": name,
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": instance_type,
        "topology.kubernetes.io/zone": zone,
    }
    if pool:
        own_labels |= {"karpenter.sh/nodepool": pool, "karpenter.sh/capacity-type": "on-demand"}
        own_labels |= {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}
    status = {"capacity": resources, "allocatable": resources, "conditions": _true("Ready") if ready else []}
    metadata = {"name": name, "labels": own_labels | (labels or {})}
    return _manifest("v1", "Node", metadata, spec={"providerID": f"test://{name}", **spec}, status=status)


def node_claim(node):
    """The claim that Karpenter would hold for this node."""
    name = node["metadata"]["name"]
    status = {
        "nodeName": name,
        "providerID": node["spec"]["providerID"],
        "capacity": node["status"]["capacity"],
        "allocatable": node["status"]["allocatable"],
        "conditions": _true("Launched", "Registered", "Initialized", "Ready"),
    }
    metadata = {"name": name, "labels": node["metadata"]["labels"]}
    spec = {"nodeClassRef": NODE_CLASS, "requirements": [], "expireAfter": "Never"}
    return _manifest("karpenter.sh/v1", "NodeClaim", metadata, spec=spec, status=status)


def _pod_spec(cpu, memory, spec):
    container = {"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu, "memory": memory}}}
    return {"containers": [container], **spec}


def pod(name, node=None, cpu="100m", memory="128Mi", namespace="default", labels=None, owner=None, **spec):
    """Running and Ready if it has a node. `owner` is the controlling object, as the API server returned it."""
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        metadata["ownerReferences"] = [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]
    if node is None:
        return _manifest("v1", "Pod", metadata, spec=_pod_spec(cpu, memory, spec))
    status = {"phase": "Running", "conditions": _true("PodScheduled", "Ready")}
    return _manifest("v1", "Pod", metadata, spec=_pod_spec(cpu, memory, {"nodeName": node, **spec}), status=status)


def deployment(name, replicas=1, cpu="100m", memory="128Mi", namespace="default", **pod_spec):
    """Its pods carry the label app=name."""
    template = {"metadata": {"labels": {"app": name}}, "spec": _pod_spec(cpu, memory, pod_spec)}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _manifest("apps/v1", "Deployment", {"name": name, "namespace": namespace}, spec=spec)


def pdb(app, namespace="default", **spec):
    spec = {"selector": {"matchLabels": {"app": app}}, **(spec or {"maxUnavailable": 1})}
    return _manifest("policy/v1", "PodDisruptionBudget", {"name": app, "namespace": namespace}, spec=spec)
