"""Whether a Karpenter is running. One that is runs every pool with an EC2NodeClass, and has no switch to spare one."""

from datetime import UTC, datetime

from pipeline.model.ports import Api

_LAPSE_SECONDS = 60  # its lease lasts 15 s; the rest allows for a change of leader and for clocks that differ


def live_karpenter(api: Api) -> str:
    """Why the pools are not ours to run, or the empty string."""
    query = {"fieldSelector": "metadata.name=karpenter-leader-election"}
    for lease in api.call("GET", "/apis/coordination.k8s.io/v1/leases", query=query)["items"]:
        spec = lease.get("spec", {})
        if spec.get("renewTime"):
            silence = (datetime.now(UTC) - datetime.fromisoformat(spec["renewTime"])).total_seconds()
            if silence < max(_LAPSE_SECONDS, spec.get("leaseDurationSeconds", 0)):
                return (
                    f"Karpenter is running in the namespace {lease['metadata']['namespace']}, and it runs every "
                    "NodePool that has an EC2NodeClass: stop it, or use --provider karpenter"
                )
    return ""
