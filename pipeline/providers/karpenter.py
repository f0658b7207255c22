"""Launches and terminates through NodeClaims, so that Karpenter does the rest on whichever cloud it runs."""

from pipeline.model import names
from pipeline.model.decisions import Launch
from pipeline.model.outcomes import Launched
from pipeline.model.ports import (
    Api,
    ApiError,
    Instance,
    Json,
    PermanentError,
    ShortageError,
    TransientError,
    create,
    fetch,
)
from pipeline.providers.objects import NODE_CLAIMS, NODE_POOLS, as_instance, is_true, launched_by_us, quantities

_HASHES = ("karpenter.sh/nodepool-hash", "karpenter.sh/nodepool-hash-version")
_COPIED = ("nodeClassRef", "taints", "startupTaints", "expireAfter", "terminationGracePeriod")
_OFFERING_KEYS = (names.INSTANCE_TYPE, names.ZONE, names.CAPACITY_TYPE)
# The provider sets these from the machine that it gets. A label on the claim would override the truth.
_WELL_KNOWN = {
    *_OFFERING_KEYS, *names.LABEL_ALIASES, names.ARCH, names.OS, names.REGION, names.HOSTNAME,
    "node.kubernetes.io/windows-build", "topology.k8s.aws/zone-id",
}  # fmt: skip


class KarpenterProvider:
    def __init__(self, api: Api) -> None:
        self._api = api

    def prepare(self, decision: str, launch: Launch) -> str:
        return launch.name  # the claim's name is the token; its body holds the pool's annotations, so is not stored

    def launch(self, decision: str, launch: Launch, request: str) -> Launched:
        if (pool := fetch(self._api, f"{NODE_POOLS}/{launch.pool}")) is None:
            raise PermanentError(f"NodePool {launch.pool} is gone")
        try:
            create(self._api, NODE_CLAIMS, node_claim(decision, launch, pool))
        except ApiError as error:
            if error.status in (400, 403, 422):
                raise PermanentError(f"its NodeClaim was refused: {error}") from error
            raise
        planned = launch.choices[0]
        return Launched(decision, launch.name, "", planned.instance_type, planned.zone, planned.capacity_type)

    def check(self, launch: Launch, launched: Launched) -> Launched:
        claim = fetch(self._api, f"{NODE_CLAIMS}/{launch.name}")
        if claim is None or "deletionTimestamp" in claim["metadata"]:
            raise ShortageError("Karpenter deleted its NodeClaim, as it does when the cloud has no such machine")
        if not (provider_id := claim.get("status", {}).get("providerID")):
            return launched
        labels = claim["metadata"]["labels"]
        kind, zone, capacity_type = (labels.get(key, "") for key in _OFFERING_KEYS)
        return Launched(launched.decision, launch.name, provider_id, kind, zone, capacity_type)

    def terminate(self, instance: Instance) -> None:
        if not (claim := instance.claim or instance.launch):
            raise PermanentError(f"node {instance.node} has no NodeClaim, so Karpenter does not run it")
        fetch(self._api, f"{NODE_CLAIMS}/{claim}", "DELETE")

    def instances(self) -> list[Instance]:
        """Only those that never came up. Once a node is initialized, its health is Karpenter's affair."""
        return [
            as_instance(claim, status.get("providerID", ""), status.get("nodeName", ""), claim["metadata"]["name"])
            for claim in launched_by_us(self._api, NODE_CLAIMS)
            if not is_true(claim, "Initialized") and "deletionTimestamp" not in claim["metadata"]
            for status in [claim.get("status", {})]
        ]


def node_claim(decision: str, launch: Launch, pool: Json) -> Json:
    """The claim that Karpenter would write itself. Template and hash must come from one revision of the pool."""
    template, written = pool["spec"]["template"], pool["metadata"].get("annotations", {})
    if not all(key in written for key in _HASHES):
        raise TransientError(f"Karpenter has not yet stamped NodePool {launch.pool} with its hash; is it running?")
    spec, metadata = template["spec"], template.get("metadata", {})
    node_class = spec["nodeClassRef"]
    custom = {r["key"] for r in spec["requirements"] if _is_custom(r["key"], node_class["group"])}
    labels = {key: value for key, value in launch.labels.items() if key in custom} | metadata.get("labels", {})
    labels |= {names.POOL: launch.pool, f"{node_class['group']}/{node_class['kind'].lower()}": node_class["name"]}
    annotations = metadata.get("annotations", {}) | {key: written[key] for key in _HASHES}
    annotations |= {names.DECISION: decision, names.LAUNCH: launch.name}
    annotations["karpenter.sh/nodeclaim-min-values-relaxed"] = "true" if launch.relaxed_min_values else "false"
    if launch.overlaid_price:
        annotations["karpenter.sh/price-overlay-applied"] = "true"
    owner = {"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "name": launch.pool, "uid": pool["metadata"]["uid"]}
    return {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {
            "name": launch.name,
            "labels": labels,
            "annotations": annotations,
            "ownerReferences": [owner | {"blockOwnerDeletion": True}],
        },
        "spec": {key: spec[key] for key in _COPIED if key in spec}
        | {
            "requirements": _requirements(launch, spec["requirements"], {k: labels[k] for k in custom & labels.keys()}),
            "resources": {"requests": quantities(launch.requests)},
        },
    }


def _is_custom(key: str, provider_group: str) -> bool:
    domain = key.rpartition("/")[0]
    return key not in _WELL_KNOWN and not f".{domain}".endswith((".karpenter.sh", f".{provider_group}"))


def _requirements(launch: Launch, of_pool: list[Json], custom: dict[str, str]) -> list[Json]:
    """The pool's requirements, narrowed to the launch's choices.

    A claim allows every combination of its types, zones and capacity types, so it takes only choices whose
    combinations were all judged: those of the planned capacity type, in the zones that all their types share.
    """
    planned = launch.choices[0]
    offered = {(c.instance_type, c.zone) for c in launch.choices if c.capacity_type == planned.capacity_type}
    types = list(dict.fromkeys(c.instance_type for c in launch.choices if (c.instance_type, planned.zone) in offered))
    zones = [z for z in dict.fromkeys(c.zone for c in launch.choices) if z and all((t, z) in offered for t in types)]
    narrowed = {names.INSTANCE_TYPE: types, names.CAPACITY_TYPE: [planned.capacity_type]}
    narrowed |= ({names.ZONE: zones} if zones else {}) | {key: [value] for key, value in sorted(custom.items())}
    requirements: list[Json] = [{"key": key, "operator": "In", "values": values} for key, values in narrowed.items()]
    for requirement in of_pool:
        key, least = requirement["key"], int(requirement.get("minValues", 0))
        if key not in narrowed:
            requirements.append(kept := dict(requirement))
        else:
            kept = requirements[list(narrowed).index(key)]
        if least:
            # The API refuses a minValues above the number of values listed.
            most = len(kept["values"]) if kept["operator"] == "In" else least
            kept["minValues"] = max(1, min(launch.relaxed_min_values.get(key, least), most))
    return requirements
