"""What an EC2NodeClass selects in the account: subnets, security groups, images and the instance profile."""

import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from pipeline.model import names
from pipeline.model.catalog import InstanceType
from pipeline.model.ports import Api, Json
from pipeline.providers.ec2.aws import Aws, AwsError, filters
from pipeline.providers.ec2.catalog import ARCHITECTURES, LABEL_PREFIX, NEURON, NVIDIA
from pipeline.providers.ec2.support import UnusableClassError, alias_of, check_supported

CLASSES = "/apis/karpenter.k8s.aws/v1/ec2nodeclasses"
FRESH_SECONDS = 60
_REFUSED_SECONDS = 10
_ALIAS_BUILDS = ("x86_64/standard", "x86_64/nvidia", "x86_64/neuron", "arm64/standard", "arm64/nvidia")


@dataclass(frozen=True)
class Image:
    id: str
    architecture: str
    variant: str = ""  # standard, nvidia or neuron; empty: the user chose it, for every type


@dataclass(frozen=True)
class Resolved:
    spec: Json = field(repr=False)  # it holds user data
    subnets: list[Json]  # by id
    security_groups: list[str]  # sorted
    images: list[Image]  # the best first
    instance_profile: str

    def image_for(self, kind: InstanceType) -> str:
        has_nvidia = kind.capacity.get(NVIDIA) or kind.labels.get(LABEL_PREFIX + "gpu-manufacturer") == "nvidia"
        variant = "nvidia" if has_nvidia else "neuron" if kind.capacity.get(NEURON) else "standard"
        fitting = (
            i.id for i in self.images if i.architecture == kind.labels[names.ARCH] and i.variant in ("", variant)
        )
        return next(fitting, "")

    def subnet_in(self, zone: str) -> str:
        subnets = [subnet for subnet in self.subnets if subnet["AvailabilityZone"] == zone]
        return max(subnets, key=lambda subnet: subnet["AvailableIpAddressCount"])["SubnetId"] if subnets else ""


class Resolver:
    """Remembers each answer for a minute, so that a burst of launches asks AWS once."""

    def __init__(self, aws: Aws, api: Api) -> None:
        self._aws, self._api = aws, api
        self._known: dict[str, tuple[Json, float, Resolved | str]] = {}
        self._lock = threading.Lock()

    def resolve(self, node_class: Json) -> Resolved:
        name, spec = node_class["metadata"]["name"], node_class.get("spec", {})
        with self._lock:
            known_spec, until, answer = self._known.get(name, ({}, 0.0, ""))
            if known_spec != spec or until <= time.monotonic():
                try:
                    answer, seconds = self._look_up(spec), FRESH_SECONDS
                except (UnusableClassError, AwsError) as error:
                    if isinstance(error, AwsError) and not error.refused:
                        raise
                    answer, seconds = f"EC2NodeClass {name}: {error}", _REFUSED_SECONDS
                self._known[name] = spec, time.monotonic() + seconds, answer
        if isinstance(answer, str):
            raise UnusableClassError(answer)
        return answer

    def _look_up(self, spec: Json) -> Resolved:
        check_supported(spec)
        subnets, groups = dict[str, Json](), set[str]()
        for term in spec.get("subnetSelectorTerms", ()):
            found = self._aws.collect("ec2:DescribeSubnets", "Subnets", Filters=_filters(term, "subnet-id"))
            subnets |= {subnet["SubnetId"]: subnet for subnet in found}
        for term in spec.get("securityGroupSelectorTerms", ()):
            wanted = _filters(term, "group-id", "group-name")
            found = self._aws.collect("ec2:DescribeSecurityGroups", "SecurityGroups", Filters=wanted)
            groups.update(group["GroupId"] for group in found)
        images = self._aliased_images(alias) if (alias := alias_of(spec)) else self._selected_images(spec)
        selected: Json = {
            "subnetSelectorTerms": subnets,
            "securityGroupSelectorTerms": groups,
            "amiSelectorTerms": images,
        }
        if empty := [f"spec.{terms} selects nothing" for terms, found in selected.items() if not found]:
            raise UnusableClassError("; ".join(empty))
        profile = spec.get("instanceProfile") or self._profile_of(spec["role"])
        return Resolved(spec, [subnets[key] for key in sorted(subnets)], sorted(groups), images, profile)

    def _aliased_images(self, alias: str) -> list[Image]:
        server = self._api.call("GET", "/version")
        version, release = f"{server['major']}.{server['minor'].rstrip('+')}", alias.partition("@")[2]
        builds = {}
        for build in _ALIAS_BUILDS:
            pinned = f"amazon-eks-node-al2023-{build.replace('/', '-')}-{version}-{release}"
            leaf = "recommended" if release == "latest" else pinned
            builds[f"/aws/service/eks/optimized-ami/{version}/amazon-linux-2023/{build}/{leaf}/image_id"] = build.split(
                "/"
            )
        found = self._parameters(list(builds))
        return [
            Image(found[path], ARCHITECTURES[arch], variant)
            for path, (arch, variant) in builds.items()
            if path in found
        ]

    def _parameters(self, paths: list[str]) -> dict[str, str]:
        return {
            found["Name"]: found["Value"] for found in self._aws.call("ssm:GetParameters", Names=paths)["Parameters"]
        }

    def _selected_images(self, spec: Json) -> list[Image]:
        found: list[Json] = []
        for term in spec.get("amiSelectorTerms", ()):
            if path := term.get("ssmParameter"):
                found += [
                    image for id in self._parameters([path]).values() for image in self._describe_images({"id": id})
                ]
            else:
                found += self._describe_images(term)
        now = datetime.now(UTC).isoformat()
        found.sort(key=lambda i: (i.get("DeprecationTime", "9") > now, i["CreationDate"], i["ImageId"]), reverse=True)
        best: dict[str, Image] = {}
        for image in found:
            if architecture := ARCHITECTURES.get(image.get("Architecture", "")):
                best.setdefault(architecture, Image(image["ImageId"], architecture))
        return list(best.values())

    def _describe_images(self, term: Json) -> list[Json]:
        # Anyone can publish an image under any name, so a name alone matches only this account's and Amazon's.
        owners = [term["owner"]] if term.get("owner") else ["self", "amazon"] if term.get("name") else []
        wanted = [*_filters(term, "image-id", "name"), *filters({"state": ["available"]})]
        scope: dict[str, Any] = {"Owners": owners} if owners else {}
        return self._aws.collect("ec2:DescribeImages", "Images", Filters=wanted, IncludeDeprecated=True, **scope)

    def _profile_of(self, role: str) -> str:
        profiles = self._aws.collect("iam:ListInstanceProfilesForRole", "InstanceProfiles", RoleName=role)
        if not profiles:
            raise UnusableClassError(f"the role {role} is in no instance profile: create one, and add the role to it")
        name: str = min(profile["InstanceProfileName"] for profile in profiles)
        return name


def _filters(term: Json, by_id: str, by_name: str = "") -> list[Json]:
    wanted = [
        {"Name": name, "Values": [term[key]]} for key, name in (("id", by_id), ("name", by_name)) if term.get(key)
    ]
    for key, value in (term.get("tags") or {}).items():
        wanted += filters({"tag-key": [key]} if value == "*" else {f"tag:{key}": [value]})
    if not wanted:
        raise UnusableClassError("a selector term is empty, and would select everything")
    return wanted


def report_status(api: Api, resolver: Resolver, node_class: Json) -> Resolved | None:
    """Resolve a class and keep its status current. From there the watcher tells the planner what it can launch."""
    metadata, old = node_class["metadata"], node_class.get("status") or {}
    status: Json = {}
    try:
        resolved, ready = resolver.resolve(node_class), {"status": "True", "reason": "Ready", "message": ""}
    except UnusableClassError as error:
        resolved, ready = None, {"status": "False", "reason": "Unusable", "message": str(error)}
    if resolved:
        status = {
            "subnets": [{"id": s["SubnetId"], "zone": s["AvailabilityZone"]} for s in resolved.subnets],
            "securityGroups": [{"id": group} for group in resolved.security_groups],
            "amis": [
                {"id": i.id, "requirements": [{"key": names.ARCH, "operator": "In", "values": [i.architecture]}]}
                for i in resolved.images
            ],
            "instanceProfile": resolved.instance_profile,
        }
    same = (c for c in old.get("conditions", ()) if (c["type"], c["status"]) == ("Ready", ready["status"]))
    since = next((c["lastTransitionTime"] for c in same), "") or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    status["conditions"] = [
        {"type": "Ready", "lastTransitionTime": since, "observedGeneration": metadata["generation"], **ready}
    ]
    if any(old.get(key) != value for key, value in status.items()):
        api.call("PATCH", f"{CLASSES}/{metadata['name']}/status", {"status": status})
    return resolved
