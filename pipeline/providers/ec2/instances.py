"""Instances as EC2 describes them, and the tags that make one ours."""

import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

from pipeline.model import names
from pipeline.model.base import Millis
from pipeline.model.pools import NodePool
from pipeline.model.ports import Json
from pipeline.providers.ec2.aws import Aws, filters

# Karpenter terminates instances that carry its own tags and have no NodeClaim, so ours have other keys.
CLUSTER_TAG = "stowage.sh/cluster"
CLUSTER_UID_TAG = "stowage.sh/cluster-uid"  # of the kube-system namespace
POOL_TAG = "stowage.sh/nodepool"
# Tags that are copied to the Node as annotations. The instance is their record, so they survive a lost database.
MARKS = (
    names.LAUNCH, names.DECISION, names.ADOPTED, names.HUGEPAGES, names.POOL_HASH, names.CLASS_HASH,
    names.EXPIRE_AFTER, names.GRACE_PERIOD,
)  # fmt: skip
_INSTANCE_ID = re.compile(r"i-[0-9a-f]{8,32}")
_PROVIDER_ID = re.compile(rf"aws://[^/]*/[^/]*/({_INSTANCE_ID.pattern})")
_MOST_FILTER_VALUES = 200
_LOOK_SECONDS = 5


@dataclass(frozen=True)
class Described:
    id: str
    state: str
    instance_type: str
    zone: str
    zone_id: str
    capacity_type: str
    image: str
    subnet: str
    security_groups: list[str]
    tags: dict[str, str]
    launched: Millis
    state_reason: str

    @property
    def provider_id(self) -> str:
        return provider_id(self.zone, self.id)

    @property
    def is_up(self) -> bool:
        return self.state in ("pending", "running")

    @property
    def is_ended(self) -> bool:
        return self.state in ("shutting-down", "terminated")


def provider_id(zone: str, instance: str) -> str:
    return f"aws:///{zone}/{instance}"


def instance_id(provider_id: str) -> str:
    """The empty string for what is not an EC2 instance, such as a Fargate task."""
    return found[1] if (found := _PROVIDER_ID.fullmatch(provider_id)) else ""


def pool_tags(cluster: str, pool: NodePool, class_hash: str) -> dict[str, str]:
    return {
        CLUSTER_TAG: cluster,
        POOL_TAG: pool.key,
        names.POOL_HASH: pool.template_hash,
        names.CLASS_HASH: class_hash,
        names.EXPIRE_AFTER: str(pool.expire_after),
        names.GRACE_PERIOD: str(pool.termination_grace_period),
    }


def describe(aws: Aws, wanted: dict[str, list[str]]) -> list[Described]:
    reservations = aws.collect("ec2:DescribeInstances", "Reservations", Filters=filters(wanted), MaxResults=1000)
    return [_read(instance) for reservation in reservations for instance in reservation["Instances"]]


def describe_ids(aws: Aws, ids: Iterable[str]) -> dict[str, Described]:
    """By filter, since asking by id fails as a whole when one is unknown."""
    ordered = sorted(filter(_INSTANCE_ID.fullmatch, ids))
    batches = (ordered[start : start + _MOST_FILTER_VALUES] for start in range(0, len(ordered), _MOST_FILTER_VALUES))
    return {found.id: found for batch in batches for found in describe(aws, {"instance-id": batch})}


class Sightings:
    """The latest word on instances that are booting. One call serves them all, since EC2 limits calls by the second."""

    def __init__(self, aws: Aws) -> None:
        self._aws, self._lock = aws, threading.Lock()
        self._wanted: set[str] = set()
        self._seen: dict[str, Described] = {}
        self._next_look = 0.0

    def of(self, instance: str) -> Described | None:
        with self._lock:
            self._wanted.add(instance)
            if time.monotonic() >= self._next_look:
                wanted, self._wanted, self._next_look = self._wanted, set(), time.monotonic() + _LOOK_SECONDS
                self._seen = describe_ids(self._aws, wanted)
            return self._seen.get(instance)


def _read(instance: Json) -> Described:
    return Described(
        id=instance["InstanceId"],
        state=instance["State"]["Name"],
        instance_type=instance["InstanceType"],
        zone=instance["Placement"]["AvailabilityZone"],
        zone_id=instance["Placement"].get("AvailabilityZoneId", ""),
        capacity_type=names.SPOT if instance.get("InstanceLifecycle") == "spot" else names.ON_DEMAND,
        image=instance.get("ImageId", ""),
        subnet=instance.get("SubnetId", ""),
        security_groups=sorted(group["GroupId"] for group in instance.get("SecurityGroups", ())),
        tags={tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", ())},
        launched=int(instance["LaunchTime"].timestamp() * 1000),
        state_reason=instance.get("StateReason", {}).get("Message", ""),
    )
