"""CreateFleet's request and its answer."""

import hashlib

from pipeline.model import names
from pipeline.model.catalog import InstanceType
from pipeline.model.decisions import Choice, Launch
from pipeline.model.ports import Json, ShortageError
from pipeline.providers.ec2.aws import tag_list
from pipeline.providers.ec2.nodeclass import Resolved

MOST_CHOICES = 60
SHORTAGE_CODES = {
    "InsufficientCapacity",
    "InsufficientFreeAddressesInSubnet",
    "InsufficientInstanceCapacity",
    "InstanceLimitExceeded",
    "MaxFleetCountExceeded",
    "MaxSpotInstanceCountExceeded",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "Unsupported",
    "VcpuLimitExceeded",
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted",  # spot cannot be used in the account, but on-demand can
}


def overrides_for(launch: Launch, resolved: Resolved, types: dict[str, InstanceType]) -> tuple[str, list[Json]]:
    """The first capacity type that can be launched, and its offerings. One fleet takes only one capacity type."""
    usable = []
    for choice in launch.choices:
        kind, subnet = types.get(choice.instance_type), resolved.subnet_in(choice.zone)
        if kind and subnet and choice.capacity_type != names.RESERVED and (image := resolved.image_for(kind)):
            place = {"AvailabilityZone": choice.zone, "SubnetId": subnet}
            usable.append((choice.capacity_type, {"InstanceType": kind.name, "ImageId": image, **place}))
    if not usable:
        first = launch.choices[0]
        raise ShortageError(f"the node class has no subnet or no image for {first.instance_type} in {first.zone}")
    capacity_type = usable[0][0]
    return capacity_type, [override for each, override in usable if each == capacity_type][:MOST_CHOICES]


def fleet_request(
    launch: Launch, template: str, capacity_type: str, overrides: list[Json], tags: dict[str, str]
) -> Json:
    # Our own order stands for on-demand. For spot EC2 knows more: which offering is least likely to be taken back.
    if capacity_type == names.SPOT and not launch.overlaid_price:
        strategy = {"SpotOptions": {"AllocationStrategy": "price-capacity-optimized"}}
    else:
        overrides = [override | {"Priority": float(rank)} for rank, override in enumerate(overrides)]
        strategy = (
            {"SpotOptions": {"AllocationStrategy": "capacity-optimized-prioritized"}}
            if capacity_type == names.SPOT
            else {"OnDemandOptions": {"AllocationStrategy": "prioritized"}}
        )
    specification = {"LaunchTemplateName": template, "Version": "1"}
    return {
        "Type": "instant",
        "ClientToken": hashlib.sha256(f"{tags[names.DECISION]}/{launch.name}/{template}".encode()).hexdigest(),
        "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": specification, "Overrides": overrides}],
        "TargetCapacitySpecification": {"TotalTargetCapacity": 1, "DefaultTargetCapacityType": capacity_type},
        "TagSpecifications": [{"ResourceType": kind, "Tags": tag_list(tags)} for kind in ("instance", "fleet")],
        **strategy,
    }


def zone_of(entry: Json, request: Json) -> str:
    """Of an instance or an error in the answer, which names its zone, its subnet or both."""
    override = entry.get("LaunchTemplateAndOverrides", {}).get("Overrides", {})
    zones = {sent["SubnetId"]: sent["AvailabilityZone"] for sent in request["LaunchTemplateConfigs"][0]["Overrides"]}
    zone: str = (
        zones.get(override.get("SubnetId")) or override.get("AvailabilityZone") or entry.get("AvailabilityZone", "")
    )
    return zone


def short_choices(launch: Launch, request: Json, errors: list[Json]) -> tuple[Choice, ...]:
    """The offerings that EC2 says it is short of. An error that names no type or zone stands for all that were sent."""
    capacity_type = request["TargetCapacitySpecification"]["DefaultTargetCapacityType"]
    sent = {
        (each["InstanceType"], each["AvailabilityZone"]) for each in request["LaunchTemplateConfigs"][0]["Overrides"]
    }
    short = set()
    for error in errors:
        if error.get("ErrorCode") in SHORTAGE_CODES:
            kind = error.get("LaunchTemplateAndOverrides", {}).get("Overrides", {}).get("InstanceType", "")
            zone = zone_of(error, request)
            short |= {pair for pair in sent if kind in ("", pair[0]) and zone in ("", pair[1])}
    return tuple(c for c in launch.choices if c.capacity_type == capacity_type and (c.instance_type, c.zone) in short)
