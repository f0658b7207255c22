"""Which parts of an EC2NodeClass are supported. Anything that is not listed here is refused by name."""

from collections.abc import Iterator
from typing import Any

from pipeline.model.ports import Json, PermanentError

FAMILIES = ("AL2023", "Custom")
EBS_FIELDS = {
    "deleteOnTermination": "DeleteOnTermination",
    "encrypted": "Encrypted",
    "iops": "Iops",
    "kmsKeyID": "KmsKeyId",
    "snapshotID": "SnapshotId",
    "throughput": "Throughput",
    "volumeInitializationRate": "VolumeInitializationRate",
    "volumeSize": "VolumeSize",
    "volumeType": "VolumeType",
}
METADATA_FIELDS = {
    "httpEndpoint": "HttpEndpoint",
    "httpProtocolIPv6": "HttpProtocolIpv6",
    "httpPutResponseHopLimit": "HttpPutResponseHopLimit",
    "httpTokens": "HttpTokens",
}
# A field's own fields, or None where its value is taken whole.
_SPEC: Json = {
    "amiSelectorTerms": dict.fromkeys(("alias", "id", "name", "owner", "ssmParameter", "tags")),
    "blockDeviceMappings": {"deviceName": None, "rootVolume": None, "ebs": dict.fromkeys(EBS_FIELDS)},
    "metadataOptions": dict.fromkeys(METADATA_FIELDS),
    "securityGroupSelectorTerms": dict.fromkeys(("id", "name", "tags")),
    "subnetSelectorTerms": dict.fromkeys(("id", "tags")),
    **dict.fromkeys(("amiFamily", "associatePublicIPAddress", "detailedMonitoring", "instanceProfile")),
    **dict.fromkeys(("instanceStorePolicy", "kubelet", "role", "tags", "userData")),
}
_RESERVED_TAGS = ("stowage.sh/", "kubernetes.io/cluster/", "eks:eks-cluster-name", "karpenter.sh/node", "aws:")


class UnusableClassError(PermanentError):
    """No node can be launched from a node class until it, or what it selects, is changed."""


def family_of(spec: Json) -> str:
    family: str = spec.get("amiFamily") or ("AL2023" if alias_of(spec) else "")
    return family


def alias_of(spec: Json) -> str:
    return next((term["alias"] for term in spec.get("amiSelectorTerms", ()) if term.get("alias")), "")


def check_supported(spec: Json) -> None:
    if problems := [*(f"{path} is not supported" for path in _unknown(spec, _SPEC, "spec")), *_bad_values(spec)]:
        raise UnusableClassError("; ".join(dict.fromkeys(problems)))


def _unknown(value: Any, known: Json, path: str) -> Iterator[str]:
    for item in value if isinstance(value, list) else [value]:
        for field, inner in item.items():
            if field not in known:
                yield f"{path}.{field}"
            elif known[field] and inner:
                yield from _unknown(inner, known[field], f"{path}.{field}")


def _bad_values(spec: Json) -> Iterator[str]:
    alias, family, kubelet = alias_of(spec), family_of(spec), spec.get("kubelet") or {}
    if alias and not alias.startswith("al2023@"):
        yield f"the AMI alias {alias} is not supported, only al2023"
    elif family not in FAMILIES:
        yield f"spec.amiFamily {family or '(unset)'} is not supported, only {' and '.join(FAMILIES)}"
    if "registerWithTaints" in kubelet:
        yield "spec.kubelet.registerWithTaints is not supported: put taints on the NodePool"
    if not isinstance(kubelet.get("maxPods", 0), int):
        yield "spec.kubelet.maxPods must be a number: expressions are not supported"
    for field in ("kubeReserved", "systemReserved"):
        for resource, amount in (kubelet.get(field) or {}).items():
            if not str(amount).replace(".", "").isalnum() or not str(amount)[0].isdigit():
                yield f"spec.kubelet.{field}.{resource} must be a quantity: expressions are not supported"
    if spec.get("instanceStorePolicy", "RAID0") != "RAID0":
        yield f"spec.instanceStorePolicy {spec['instanceStorePolicy']} is not supported"
    if bool(spec.get("role")) == bool(spec.get("instanceProfile")):
        yield "exactly one of spec.role and spec.instanceProfile must be set"
    yield from (f"the tag {key} is reserved" for key in spec.get("tags") or {} if key.startswith(_RESERVED_TAGS))
