"""Reading Nodes and NodeClaims."""

from typing import Any

import msgspec

from pipeline.model import names
from pipeline.model.nodes import Condition, Node, NodeClaim
from pipeline.model.selectors import Taint
from pipeline.watcher.fields import (
    Fields,
    Metadata,
    Quantities,
    RawTaint,
    Time,
    TimedCondition,
    amounts,
    duration,
    millis,
    taints,
)

_MARKS = ("stowage.sh/", "karpenter.sh/nodepool-hash", "karpenter.k8s.aws/ec2nodeclass-hash")
_CORDON = Taint(names.UNSCHEDULABLE, names.NO_SCHEDULE)


class MachineStatus(Fields):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[TimedCondition, ...] = ()


class NodeSpec(Fields):
    provider_id: str = msgspec.field(default="", name="providerID")
    taints: tuple[RawTaint, ...] = ()
    unschedulable: bool = False


class RawNode(Fields):
    metadata: Metadata
    spec: NodeSpec = msgspec.field(default_factory=NodeSpec)
    status: MachineStatus = msgspec.field(default_factory=MachineStatus)


def read_node(raw: RawNode) -> Node:
    node_taints, conditions = taints(raw.spec.taints), raw.status.conditions
    if raw.spec.unschedulable and _CORDON not in node_taints:
        node_taints += (_CORDON,)
    is_manifest = not conditions and not raw.metadata.resource_version  # written by hand, for a working node
    return Node(
        **_machine(raw.metadata, raw.status),
        taints=node_taints,
        provider_id=raw.spec.provider_id,
        ready=is_manifest or any(each.type == "Ready" and each.status == "True" for each in conditions),
        do_not_disrupt=raw.metadata.annotations.get(names.DO_NOT_DISRUPT) == "true",
        problems=tuple(
            [
                Condition(each.type, each.status, millis(each.last_transition_time))
                for each in conditions
                if each.status != "True" and each.type.endswith("Ready")
            ]
        ),
    )


class ClaimSpec(Fields):
    taints: tuple[RawTaint, ...] = ()
    startup_taints: tuple[RawTaint, ...] = ()
    expire_after: str = "720h"
    termination_grace_period: str = "Never"


class ClaimStatus(MachineStatus):
    provider_id: str = msgspec.field(default="", name="providerID")
    node_name: str = ""
    last_pod_event_time: Time = None


class RawNodeClaim(Fields):
    metadata: Metadata
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


def read_node_claim(raw: RawNodeClaim) -> NodeClaim:
    spec, status = raw.spec, raw.status
    holding = {each.type: each for each in status.conditions if each.status == "True"}
    initialized, drifted, disrupted = map(holding.get, ("Initialized", "Drifted", "DisruptionReason"))
    return NodeClaim(
        **_machine(raw.metadata, status),
        taints=taints(spec.taints),
        provider_id=status.provider_id,
        node=status.node_name,
        initialized=initialized is not None,
        last_pod_event=millis(
            status.last_pod_event_time or (initialized.last_transition_time if initialized else None)
        ),
        expire_after=duration(spec.expire_after, "spec.expireAfter"),
        termination_grace_period=duration(spec.termination_grace_period, "spec.terminationGracePeriod"),
        startup_taints=taints(spec.startup_taints),
        drifted=(drifted.reason or "Drifted") if drifted else "",
        disruption_reason=disrupted.reason if disrupted else "",
    )


def _machine(metadata: Metadata, status: MachineStatus) -> dict[str, Any]:
    capacity = amounts(status.capacity, "status.capacity")
    return {
        "key": metadata.name,
        "uid": metadata.uid,
        "labels": metadata.labels,
        "allocatable": amounts(status.allocatable, "status.allocatable") or capacity,
        "capacity": capacity,
        "created": millis(metadata.creation_timestamp),
        "deleted": millis(metadata.deletion_timestamp),
        "marks": {key: value for key, value in metadata.annotations.items() if key.startswith(_MARKS)},
    }
