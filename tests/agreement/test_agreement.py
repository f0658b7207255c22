"""The engine and the real kube-scheduler must agree on which nodes each pod fits.

docs/compatibility.md has the two known exceptions. Each seed is one cluster of 12 nodes with 100 pods to judge.
AGREEMENT_SEEDS=30 runs a longer comparison.
"""

import json
import os
import time

import pytest

from pipeline.model.control import Settings, Unreadable
from pipeline.planning.explain import fitting_nodes
from pipeline.watcher.convert import from_dicts
from tests.agreement.cases import World
from tests.agreement.oracle import ask_scheduler, key_of

KINDS = ["Namespace", "Node", "CSINode", "StorageClass", "PersistentVolume", "PersistentVolumeClaim", "Pod"]
REFUSALS = [
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient hugepages-2Mi",
    "Insufficient example.com/gpu",
    "Too many pods",
    "were unschedulable",
    "untolerated taint",
    "didn't match Pod's node affinity/selector",
    "didn't have free ports",
    "didn't match pod topology spread constraints",
    "didn't match pod affinity rules",
    "didn't match pod anti-affinity rules",
    "didn't satisfy existing pods anti-affinity rules",
    "didn't match PersistentVolume's node affinity",
    "didn't find available persistent volumes to bind",
    "exceed max volume count",
]


def judged_world(cluster, folder, seed):
    world = World(seed)
    cluster.load(world.standing + world.probes)
    for metadata in world.terminating:
        cluster.delete("Pod", metadata["name"], metadata["namespace"])
    answers = ask_scheduler(cluster, folder)
    assert answers.keys() == set(map(key_of, world.probes))
    return [obj for kind in KINDS for obj in cluster.list(kind)], answers


def is_cautious(pod, node, pods):
    """The two cases in which the engine may refuse a node that this scheduler allows. It may never do the reverse."""
    # A claim that several pods of a node share counts toward its attach limit once for each of them.
    there = [pod, *(other for other in pods if other["spec"].get("nodeName") == node)]
    claims = [volume["name"] for other in there for volume in other["spec"].get("volumes", [])]
    if pod["spec"].get("volumes") and len(set(claims)) < len(claims):
        return True
    # Kubernetes 1.34 takes a namespace selector with only negative operators to select every namespace.
    terms = pod["spec"]["affinity"].get("podAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", [])
    selectors = [term.get("namespaceSelector", {}).get("matchExpressions") for term in terms]
    return any(all(rule["operator"] in ("NotIn", "DoesNotExist") for rule in rules) for rules in selectors if rules)


@pytest.mark.parametrize("seed", range(int(os.environ.get("AGREEMENT_SEEDS", "4"))))
def test_the_engine_and_the_scheduler_fit_each_pod_on_the_same_nodes(cluster, tmp_path, seed):
    stored, answers = judged_world(cluster, tmp_path, seed)
    objects = [*from_dicts(stored), Settings(mode="plan")]
    assert not [found for found in objects if isinstance(found, Unreadable)]

    pods = {key_of(obj): obj for obj in stored if obj["kind"] == "Pod"}
    now, disagreements, cautious = int(time.time() * 1000), [], 0
    for key, (theirs, message) in answers.items():
        ours = fitting_nodes(objects, now, key)
        refused = {node for node in theirs - ours if not is_cautious(pods[key], node, pods.values())}
        cautious += len(theirs - ours - refused)
        if ours - theirs or refused:
            disagreements.append(
                f"{key}: only we allow {sorted(ours - theirs)}, only the scheduler {sorted(refused)}. "
                f"It says: {message}\n{json.dumps(pods[key]['spec'])}"
            )
    print(f"seed {seed}: {len(answers)} pods, {len(disagreements)} disagreements, {cautious} cautious refusals")
    assert not disagreements, "\n\n".join(disagreements[:5])


def test_the_cases_meet_every_kind_of_refusal_and_often_none(cluster, tmp_path):
    _, answers = judged_world(cluster, tmp_path, seed=3)
    said = " ".join(message for _, message in answers.values())
    assert [refusal for refusal in REFUSALS if refusal not in said] == []
    assert sum(bool(fitting) for fitting, _ in answers.values()) >= 30
