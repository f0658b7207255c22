"""Label, annotation, taint and resource names."""

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
STORAGE = "ephemeral-storage"
HUGEPAGES_PREFIX = "hugepages-"
ATTACHMENTS_PREFIX = "attachable-volumes-"  # followed by a CSI driver's name
NODES = "nodes"  # only in a pool's limits

HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"  # the one field that a node selector's matchFields may name
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
NAMESPACE_NAME = "kubernetes.io/metadata.name"

POOL = "karpenter.sh/nodepool"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
KARPENTER_DISRUPTED = "karpenter.sh/disrupted"

ON_DEMAND = "on-demand"
SPOT = "spot"
RESERVED = "reserved"

# Older or driver-specific keys that a new node carries with the same value as the stable key.
LABEL_ALIASES = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "topology.ebs.csi.aws.com/zone": ZONE,
}

DISRUPTED = "stowage.sh/disrupted"  # NoSchedule, on a node that a decision is emptying
DRAINING_SOON = "stowage.sh/draining-soon"  # PreferNoSchedule, on a node that a later round will empty
FILL_LAST = "stowage.sh/fill-last"  # PreferNoSchedule, on a node whose room a later round needs
OUR_TAINTS = (DISRUPTED, DRAINING_SOON, FILL_LAST)
DECISION = "stowage.sh/decision"  # annotation and tag: the decision that tainted or launched this
LAUNCH = "stowage.sh/launch"  # annotation and tag: the launch that this node or claim fulfils

# On a Node that the ec2 provider runs. The durations are in milliseconds, as its pool had them at launch.
FINALIZER = "stowage.sh/termination"
ADOPTED = "stowage.sh/adopted"
POOL_HASH = "stowage.sh/pool-hash"
CLASS_HASH = "stowage.sh/class-hash"
EXPIRE_AFTER = "stowage.sh/expire-after"
GRACE_PERIOD = "stowage.sh/termination-grace-period"

# While this ConfigMap exists, nothing is disrupted voluntarily. Its data.reason says why.
PAUSE_NAMESPACE = "kube-system"
PAUSE_NAME = "stowage-pause"

# Annotations on a NodePool's own metadata.
CONSOLIDATE_AFTER = "stowage.sh/consolidate-after"
EVICTION_PRICE = "stowage.sh/eviction-price"  # dollars a month that a move must save for each eviction
EVICTIONS_PER_HOUR = "stowage.sh/evictions-per-hour"
HUGEPAGES = "stowage.sh/hugepages"
MOVE_JOBS = "stowage.sh/move-jobs"

NO_SCHEDULE = "NoSchedule"
PREFER_NO_SCHEDULE = "PreferNoSchedule"
NO_EXECUTE = "NoExecute"
UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
DEFAULT_SCHEDULER = "default-scheduler"
