"""Definitions of Karpenter's kinds that accept any fields. STOWAGE_TEST_CRDS names folders of others to use instead."""

import os
from pathlib import Path

from tests.stack.cluster import read_manifests

KINDS = [
    ("karpenter.sh", "v1", "NodePool", "nodepools"),
    ("karpenter.sh", "v1", "NodeClaim", "nodeclaims"),
    ("karpenter.sh", "v1alpha1", "NodeOverlay", "nodeoverlays"),
    ("karpenter.k8s.aws", "v1", "EC2NodeClass", "ec2nodeclasses"),
    ("karpenter.kwok.sh", "v1alpha1", "KWOKNodeClass", "kwoknodeclasses"),
]
_FOLDERS = os.environ.get("STOWAGE_TEST_CRDS", "")


def definitions():
    if _FOLDERS:
        return [crd for folder in _FOLDERS.split(os.pathsep) for crd in read_manifests(Path(folder))]
    return [_definition(*kind) for kind in KINDS]


def _definition(group, version, kind, plural):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    served = {"name": version, "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [served]},
    }
