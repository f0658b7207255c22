"""Reading claims, volumes, storage classes and attach limits."""

import msgspec

from pipeline.model import names
from pipeline.model.selectors import Requirement
from pipeline.model.volumes import AttachLimits, StorageClass, Volume, VolumeClaim
from pipeline.watcher.fields import Count, Fields, Identity, Metadata, NodeSelector, node_terms

_EBS, _GCE_DISK, _AZURE_DISK = "ebs.csi.aws.com", "pd.csi.storage.gke.io", "disk.csi.azure.com"
_CINDER = "cinder.csi.openstack.org"
_MIGRATED = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE_DISK,
    "kubernetes.io/azure-disk": _AZURE_DISK,
    "kubernetes.io/cinder": _CINDER,
}


class ClaimSpec(Fields):
    volume_name: str = ""
    storage_class_name: str = ""


class ClaimStatus(Fields):
    phase: str = ""


class RawVolumeClaim(Fields):
    metadata: Metadata
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)


def read_volume_claim(raw: RawVolumeClaim) -> VolumeClaim:
    metadata = raw.metadata
    return VolumeClaim(
        metadata.key,
        raw.spec.volume_name,
        metadata.annotations.get("volume.beta.kubernetes.io/storage-class", raw.spec.storage_class_name),
        unusable="being deleted" if metadata.deletion_timestamp else "lost" if raw.status.phase == "Lost" else "",
        selected_node=metadata.annotations.get("volume.kubernetes.io/selected-node", ""),
        ephemeral=metadata.controller.startswith("Pod/"),
    )


class Csi(Fields):
    driver: str


class VolumeAffinity(Fields):
    required: NodeSelector | None = None


class VolumeSpec(Fields):
    node_affinity: VolumeAffinity = msgspec.field(default_factory=VolumeAffinity)
    csi: Csi | None = None
    local: Fields | None = None
    host_path: Fields | None = None
    aws_elastic_block_store: Fields | None = None
    gce_persistent_disk: Fields | None = None
    azure_disk: Fields | None = None
    cinder: Fields | None = None


class RawVolume(Fields):
    metadata: Identity
    spec: VolumeSpec


def read_volume(raw: RawVolume) -> Volume:
    spec = raw.spec
    in_tree = {
        _EBS: spec.aws_elastic_block_store,
        _GCE_DISK: spec.gce_persistent_disk,
        _AZURE_DISK: spec.azure_disk,
        _CINDER: spec.cinder,
    }
    driver = spec.csi.driver if spec.csi else next((name for name, source in in_tree.items() if source), "")
    # The scheduler also holds a volume to its zone labels, where "a__b" means either, and the stable key will do.
    by_label = tuple(
        Requirement(stable, "In", tuple(value.split("__")))
        for key, value in sorted(raw.metadata.labels.items())
        if key != "topology.ebs.csi.aws.com/zone"
        and (stable := names.LABEL_ALIASES.get(key, key)) in (names.ZONE, names.REGION)
    )
    terms = node_terms(spec.node_affinity.required)
    if by_label:
        named = {names.LABEL_ALIASES.get(each.key, each.key) for term in terms for each in term}
        terms = tuple(term + tuple(each for each in by_label if each.key not in named) for term in terms or ((),))
    return Volume(raw.metadata.name, driver, terms, local=bool(spec.local or spec.host_path))


class TopologyLabel(Fields):
    key: str
    values: tuple[str, ...]


class Topology(Fields):
    match_label_expressions: tuple[TopologyLabel, ...] = ()


class RawStorageClass(Fields):
    metadata: Identity
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Topology, ...] = ()


def read_storage_class(raw: RawStorageClass) -> StorageClass:
    terms = tuple(
        tuple(Requirement(label.key, "In", label.values) for label in topology.match_label_expressions)
        for topology in raw.allowed_topologies
    )
    driver = _MIGRATED.get(raw.provisioner, raw.provisioner)
    return StorageClass(raw.metadata.name, driver, raw.volume_binding_mode == "WaitForFirstConsumer", terms)


class Allocatable(Fields):
    count: Count | None = None


class Driver(Fields):
    name: str
    allocatable: Allocatable = msgspec.field(default_factory=Allocatable)


class CsiNodeSpec(Fields):
    drivers: tuple[Driver, ...] | None = None


class RawCsiNode(Fields):
    metadata: Identity
    spec: CsiNodeSpec = msgspec.field(default_factory=CsiNodeSpec)


def read_attach_limits(raw: RawCsiNode) -> AttachLimits:
    limits = {each.name: each.allocatable.count for each in raw.spec.drivers or ()}
    return AttachLimits(raw.metadata.name, {name: most for name, most in limits.items() if most is not None})
