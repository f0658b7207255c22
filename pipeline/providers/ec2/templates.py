"""Launch templates. They hold the user data, so that a stored request need not."""

import base64
import hashlib
import json
import threading
import time

from pipeline.model import names
from pipeline.model.ports import Json
from pipeline.model.quantity import parse_quantity
from pipeline.providers.ec2.aws import Aws, AwsError, filters, tag_list
from pipeline.providers.ec2.instances import CLUSTER_TAG
from pipeline.providers.ec2.nodeclass import Resolved
from pipeline.providers.ec2.support import EBS_FIELDS, METADATA_FIELDS, family_of

# A template serves equal launches for an hour and is deleted two hours later, so nobody has to track who needs it.
_SERVES_SECONDS = 3600
_KEPT_SECONDS = 3 * _SERVES_SECONDS
_METADATA = {
    "httpEndpoint": "enabled",
    "httpProtocolIPv6": "disabled",
    "httpPutResponseHopLimit": 1,
    "httpTokens": "required",
}
_DISK = {"deviceName": "/dev/xvda", "ebs": {"volumeSize": "20Gi", "volumeType": "gp3", "encrypted": True}}


def template_data(resolved: Resolved, user_data: bytes, tags: dict[str, str], ipv6: bool) -> Json:
    spec = resolved.spec
    interface: Json = {"DeviceIndex": 0, "Groups": resolved.security_groups}
    if "associatePublicIPAddress" in spec:
        interface["AssociatePublicIpAddress"] = spec["associatePublicIPAddress"]
    if ipv6:
        interface |= {"Ipv6AddressCount": 1, "PrimaryIpv6": True}
    metadata = _METADATA | (spec.get("metadataOptions") or {})
    disks = spec.get("blockDeviceMappings") or ([] if family_of(spec) == "Custom" else [_DISK])
    data = {
        "IamInstanceProfile": {"Name": resolved.instance_profile},
        "NetworkInterfaces": [interface],
        "MetadataOptions": {METADATA_FIELDS[field]: value for field, value in metadata.items()},
        "Monitoring": {"Enabled": spec.get("detailedMonitoring", False)},
        "BlockDeviceMappings": [_disk(mapping) for mapping in disks],
        "UserData": base64.b64encode(user_data).decode(),
        "TagSpecifications": [
            {"ResourceType": kind, "Tags": tag_list(tags)} for kind in ("volume", "network-interface")
        ],
    }
    return {key: value for key, value in data.items() if value}


def _disk(mapping: Json) -> Json:
    ebs = {"DeleteOnTermination": True} | {EBS_FIELDS[field]: value for field, value in mapping.get("ebs", {}).items()}
    if "VolumeSize" in ebs:
        ebs["VolumeSize"] = -(-parse_quantity(names.STORAGE, ebs["VolumeSize"]) // 2**30)
    return {"DeviceName": mapping.get("deviceName", _DISK["deviceName"]), "Ebs": ebs}


class Templates:
    def __init__(self, aws: Aws, cluster: str) -> None:
        self._aws, self._cluster = aws, cluster
        self._made: set[str] = set()
        self._lock = threading.Lock()

    def ensure(self, data: Json) -> str:
        """The name of a template with this content."""
        content = json.dumps([self._cluster, time.time() // _SERVES_SECONDS, data], sort_keys=True)
        name = "stowage-" + hashlib.sha256(content.encode()).hexdigest()[:32]
        with self._lock:
            if name not in self._made:
                tags = [{"ResourceType": "launch-template", "Tags": tag_list({CLUSTER_TAG: self._cluster})}]
                try:
                    self._aws.call(
                        "ec2:CreateLaunchTemplate",
                        LaunchTemplateName=name,
                        LaunchTemplateData=data,
                        TagSpecifications=tags,
                    )
                except AwsError as error:
                    if error.code != "InvalidLaunchTemplateName.AlreadyExistsException":
                        raise
                self._made.add(name)
        return name

    def forget(self) -> None:
        """Make each template again at its next use, in case someone deleted it."""
        with self._lock:
            self._made.clear()

    def delete_old(self) -> None:
        self.forget()
        ours = filters({f"tag:{CLUSTER_TAG}": [self._cluster]})
        for template in self._aws.collect("ec2:DescribeLaunchTemplates", "LaunchTemplates", Filters=ours):
            is_old = template["CreateTime"].timestamp() < time.time() - _KEPT_SECONDS
            if is_old and template["LaunchTemplateName"].startswith("stowage-"):
                self._aws.call("ec2:DeleteLaunchTemplate", LaunchTemplateId=template["LaunchTemplateId"])
