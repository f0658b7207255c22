"""The Kubernetes objects that stand for a machine."""

from datetime import datetime

from pipeline.model import names
from pipeline.model.base import SECOND, Resources
from pipeline.model.ports import Api, Instance, Json, amend, fetch
from pipeline.model.quantity import write_quantity

NODES = "/api/v1/nodes"
NODE_CLAIMS = "/apis/karpenter.sh/v1/nodeclaims"
NODE_POOLS = "/apis/karpenter.sh/v1/nodepools"

_FINALIZERS = ("karpenter.sh/termination", names.FINALIZER)


def remove_objects(api: Api, instance: Instance) -> None:
    """Delete an ended machine's NodeClaim and Node. The Node goes last, so that after a crash it is still found."""
    for collection, name in ((NODE_CLAIMS, instance.claim), (NODES, instance.node)):
        if name and fetch(api, f"{collection}/{name}", "DELETE"):
            amend(api, f"{collection}/{name}", _without_finalizers)


def _without_finalizers(item: Json) -> Json:
    finalizers = item["metadata"].get("finalizers") or []
    kept = [finalizer for finalizer in finalizers if finalizer not in _FINALIZERS]
    return {"metadata": {"finalizers": kept}} if kept != finalizers and "deletionTimestamp" in item["metadata"] else {}


def launched_by_us(api: Api, collection: str) -> list[Json]:
    items = api.call("GET", collection, query={"resourceVersion": "0"}).get("items") or []
    return [item for item in items if names.LAUNCH in item["metadata"].get("annotations", {})]


def as_instance(item: Json, provider_id: str, node: str, claim: str = "") -> Instance:
    metadata = item["metadata"]
    created = int(datetime.fromisoformat(metadata["creationTimestamp"]).timestamp()) * SECOND
    marks = metadata["annotations"]
    return Instance(provider_id, node, claim, marks.get(names.DECISION, ""), marks[names.LAUNCH], created)


def is_true(item: Json, condition: str) -> bool:
    return any((c["type"], c["status"]) == (condition, "True") for c in item.get("status", {}).get("conditions", ()))


def quantities(resources: Resources) -> Json:
    return {
        name: write_quantity(name, amount)
        for name, amount in resources.items()
        if name != names.NODES and not name.startswith(names.ATTACHMENTS_PREFIX)
    }
