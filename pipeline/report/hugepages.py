"""What to apply so that Karpenter launches a node for a pod that lacks only hugepages."""

import json

from pipeline.model import names
from pipeline.model.plan import Explanation
from pipeline.model.quantity import parse_quantity, write_quantity


def hugepages_advice(explanation: Explanation) -> str:
    """Two YAML documents, with the steps as their comments."""
    pool, instance_type = explanation.hugepages_pool, explanation.hugepages_instance_type
    capacity, commands = [], []
    for resource, size in sorted(explanation.missing_hugepages.items()):
        page = parse_quantity(resource, resource.removeprefix(names.HUGEPAGES_PREFIX))
        pages = -(-size // page)
        capacity.append(f"    {resource}: {write_quantity(resource, pages * page)}\n")
        commands.append(f"    echo {pages} > /sys/kernel/mm/hugepages/hugepages-{page // 1024}kB/nr_hugepages\n")
    # A JSON string is a YAML string, whatever the name holds.
    return f"""\
# 1. Turn on Karpenter's NodeOverlay feature gate: FEATURE_GATES=NodeOverlay=true, or with Helm
#    --set settings.featureGates.nodeOverlay=true
# 2. Declare the pages. Karpenter takes them out of the type's ordinary memory.
apiVersion: karpenter.sh/v1alpha1
kind: NodeOverlay
metadata:
  name: {json.dumps(f"hugepages-{pool}-{instance_type}".lower().replace("_", "-"))}
spec:
  requirements:
    - key: {names.POOL}
      operator: In
      values: [{json.dumps(pool)}]
    - key: {names.INSTANCE_TYPE}
      operator: In
      values: [{json.dumps(instance_type)}]
  capacity:
{"".join(capacity)}\
---
# 3. An overlay does not configure the machine. Add this to the pool's EC2NodeClass (Amazon Linux), so that the pages
#    are reserved before the kubelet starts. Every node of that class reserves them, and its present nodes will drift.
spec:
  userData: |
    #!/bin/bash
{"".join(commands)}"""
