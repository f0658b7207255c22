"""A node's user data: its hugepages, the node class's own parts, and then its bootstrap, which has the last word."""

import email
import hashlib
import json
import re
from dataclasses import dataclass
from email.encoders import encode_base64
from email.message import Message
from email.mime.multipart import MIMEMultipart

from pipeline.model import names
from pipeline.model.base import Resources
from pipeline.model.ports import Json, PermanentError
from pipeline.model.quantity import parse_quantity
from pipeline.model.selectors import Taint
from pipeline.providers.ec2.support import family_of

MOST_BYTES = 16 * 1024  # EC2's limit
UNREGISTERED = Taint("karpenter.sh/unregistered", names.NO_EXECUTE)  # keeps pods off a node until it has its labels
_NODE_CONFIG, _SCRIPT = "application/node.eks.aws", "text/x-shellscript"
_BY_FIRST_LINE = {"#!": _SCRIPT, "#cloud-config": "text/cloud-config", "#cloud-boothook": "text/cloud-boothook"}
# The kubelet refuses to start with most labels in Kubernetes' own domains, so those are added when it has joined.
_KUBELET_LABEL = re.compile(r"(?!([^/]*\.)?(kubernetes|k8s)\.io/)[A-Za-z0-9./_-]+=[A-Za-z0-9._-]*")

# nodeadm starts the kubelet after cloud-init's scripts. The drop-in repeats the reservation after a reboot, and keeps
# the kubelet from starting with fewer pages than its pods were promised.
_HUGEPAGES = """\
#!/bin/sh
set -eu
cat > /etc/stowage-hugepages.sh <<'END'
set -eu
{commands}
END
mkdir -p /etc/systemd/system/kubelet.service.d
cat > /etc/systemd/system/kubelet.service.d/50-stowage-hugepages.conf <<'END'
[Service]
ExecStartPre=/bin/sh /etc/stowage-hugepages.sh
END
systemctl daemon-reload
/bin/sh /etc/stowage-hugepages.sh
"""


@dataclass(frozen=True)
class ClusterAccess:
    name: str
    endpoint: str
    ca: str
    cidr: str


def user_data(
    spec: Json, cluster: ClusterAccess, labels: dict[str, str], taints: tuple[Taint, ...], hugepages: Resources
) -> bytes:
    own: str = spec.get("userData") or ""
    if family_of(spec) == "Custom":
        if hugepages:
            raise PermanentError("hugepages on demand need the AL2023 family: user data is not added to under Custom")
        data = own.encode()
    else:
        parts = [_part(_SCRIPT, _hugepages_script(hugepages))] if hugepages else []
        parts += [*_own_parts(own), _part(_NODE_CONFIG, _node_config(spec, cluster, labels, taints))]
        # A boundary made from the text cannot occur in it, and equal launches share a launch template.
        data = MIMEMultipart(boundary=hashlib.sha256(own.encode()).hexdigest()[:32], _subparts=parts).as_bytes()
    if len(data) > MOST_BYTES:
        raise PermanentError(f"spec.userData and the bootstrap come to {len(data)} bytes, and EC2 takes {MOST_BYTES}")
    return data


def _hugepages_script(hugepages: Resources) -> str:
    sizes = {
        parse_quantity(names.MEMORY, name.removeprefix(names.HUGEPAGES_PREFIX)): n for name, n in hugepages.items()
    }
    commands = []
    for size, amount in sorted(sizes.items(), reverse=True):  # the largest first, while memory is least fragmented
        pages, control = -(-amount // size), f"/sys/kernel/mm/hugepages/hugepages-{size // 1024}kB/nr_hugepages"
        commands += [f"echo {pages} > {control}", f'test "$(cat {control})" -ge {pages}']
    return _HUGEPAGES.format(commands="\n".join(commands))


def _node_config(spec: Json, cluster: ClusterAccess, labels: dict[str, str], taints: tuple[Taint, ...]) -> str:
    pairs = [f"{key}={value}" for key, value in sorted(labels.items())]
    registered = [{"key": t.key, "value": t.value, "effect": t.effect} for t in (*taints, UNREGISTERED)]
    config = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.ca,
            "cidr": cluster.cidr,
        },
        "kubelet": {
            "config": (spec.get("kubelet") or {}) | {"registerWithTaints": registered},
            "flags": ["--node-labels=" + ",".join(filter(_KUBELET_LABEL.fullmatch, pairs))],
        },
    }
    if spec.get("instanceStorePolicy"):
        config["instance"] = {"localStorage": {"strategy": "RAID0"}}
    return json.dumps({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": config}) + "\n"


def _own_parts(text: str) -> list[Message]:
    text = text.lstrip("\ufeff \t\r\n")
    if not text:
        return []
    if not text.lower().startswith(("mime-version:", "content-type:")):
        declared = (kind for start, kind in _BY_FIRST_LINE.items() if text.startswith(start))
        if kind := next(declared, _NODE_CONFIG if "node.eks.aws/" in text and "NodeConfig" in text else ""):
            return [_part(kind, text)]
        return [_part(_SCRIPT, "#!/bin/bash\n" + text)]  # cloud-init cannot run a script with no interpreter
    parts = []
    for found in email.message_from_bytes(text.encode()).walk():
        if found.get_content_maintype() == "multipart" and not found.is_multipart():
            raise PermanentError("spec.userData is a MIME document whose boundary never occurs in it")
        if isinstance(content := found.get_payload(decode=True), bytes):
            parts.append(part := _part(found.get_content_type(), content))
            for header, value in found.items():
                if header.lower() not in ("content-type", "content-transfer-encoding", "mime-version"):
                    part[header] = value  # such as cloud-init's Merge-Type
    return parts


def _part(kind: str, content: str | bytes) -> Message:
    data = content.encode() if isinstance(content, str) else content
    part = Message()
    part.add_header("Content-Type", kind, charset="utf-8")
    part.set_payload(data)
    if not data.isascii() or b"\r" in data:
        encode_base64(part)  # the one form in which such bytes pass through MIME readers unchanged
    return part
