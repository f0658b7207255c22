"""What a node class selects, and what is refused."""

import re

import pytest
from botocore.stub import ANY

from pipeline.model.catalog import InstanceType
from pipeline.model.pools import NodeClass
from pipeline.model.ports import PermanentError
from pipeline.providers.ec2.nodeclass import Resolver
from pipeline.providers.ec2.support import check_supported
from tests.ec2.cloud import ZONES
from tests.ec2.rig import a_launch

SPEC = {"role": "nodes", "amiSelectorTerms": [{"alias": "al2023@latest"}]}


class Version:
    def call(self, method, path):
        return {"major": "1", "minor": "33+"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"amiSelectorTerms": [{"alias": "bottlerocket@latest"}]}, "bottlerocket@latest"),
        ({"amiSelectorTerms": [{"id": "ami-1"}], "amiFamily": "Windows2022"}, "spec.amiFamily Windows2022"),
        ({"amiSelectorTerms": [{"id": "ami-1"}], "amiFamily": "AL2"}, "spec.amiFamily AL2 "),
        ({"capacityReservationSelectorTerms": [{"id": "cr-1"}]}, "spec.capacityReservationSelectorTerms"),
        (
            {"placementGroupSelector": {"name": "a"}, "ipPrefixCount": 0},
            "Selector is not supported; spec.ipPrefixCount",
        ),
        ({"networkInterfaces": [{"deviceIndex": 0}]}, "spec.networkInterfaces"),
        ({"blockDeviceMappings": [{"ebs": {"futureField": 1}}]}, "spec.blockDeviceMappings.ebs.futureField"),
        ({"kubelet": {"maxPods": "vcpus * 8"}}, "spec.kubelet.maxPods"),
        ({"kubelet": {"kubeReserved": {"cpu": "vcpus * 10"}}}, "spec.kubelet.kubeReserved.cpu"),
        ({"tags": {"stowage.sh/cluster": "another"}}, "stowage.sh/cluster"),
        ({"instanceProfile": "nodes"}, "exactly one of"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(change, named):
    check_supported(SPEC | {"kubelet": {"maxPods": 50, "kubeReserved": {"cpu": "100m", "memory": "1.5Gi"}}})
    with pytest.raises(PermanentError, match=re.escape(named)):
        check_supported(SPEC | change)


def test_the_status_tells_the_planner_what_a_class_can_launch_or_why_it_cannot(rig):
    def reported():
        rig.upkeep.follow_classes()
        rig.watch()
        return rig.state.all(NodeClass)["EC2NodeClass/default"]

    assert (reported().ready, reported().zones, reported().architectures) == (True, ZONES, ("amd64",))
    version = rig.cluster.get("EC2NodeClass", "default")["metadata"]["resourceVersion"]
    reported()
    assert rig.cluster.get("EC2NodeClass", "default")["metadata"]["resourceVersion"] == version

    rig.cluster.patch("EC2NodeClass", "default", {"spec": {"context": "c-1"}})
    assert not reported().ready and "spec.context is not supported" in reported().problem
    with pytest.raises(PermanentError, match=r"EC2NodeClass default: spec\.context is not supported"):
        rig.launch(a_launch())
    rig.cluster.patch(
        "EC2NodeClass", "default", {"spec": {"context": None, "subnetSelectorTerms": [{"tags": {"a": "b"}}]}}
    )
    assert "spec.subnetSelectorTerms selects nothing" in reported().problem


def test_a_role_that_cannot_be_used_makes_the_class_unusable(account, aws, stub):
    with (
        stub("iam") as iam,
        pytest.raises(PermanentError, match="iam:ListInstanceProfilesForRole failed: AccessDenied"),
    ):
        iam.add_client_error("list_instance_profiles_for_role", "AccessDenied", http_status_code=403)
        Resolver(aws, Version()).resolve(account.node_class())
    with pytest.raises(PermanentError, match="the role missing is in no instance profile"):
        Resolver(aws, Version()).resolve(account.node_class(role="missing"))


@pytest.mark.parametrize(
    ("release", "leaf"), [("latest", "recommended"), ("v20260101", "amazon-eks-node-al2023-{}-1.33-v20260101")]
)
def test_the_alias_gives_each_type_the_image_for_its_processor_and_accelerator(account, aws, stub, release, leaf):
    builds = ("x86_64/standard", "x86_64/nvidia", "arm64/standard")
    root = "/aws/service/eks/optimized-ami/1.33/amazon-linux-2023"
    found = [{"Name": f"{root}/{b}/{leaf.format(b.replace('/', '-'))}/image_id", "Value": b} for b in builds]
    with stub("ssm") as ssm:
        ssm.add_response("get_parameters", {"Parameters": found})
        resolved = Resolver(aws, Version()).resolve(
            account.node_class(amiSelectorTerms=[{"alias": f"al2023@{release}"}])
        )
    kinds = [("amd64", {}), ("amd64", {"nvidia.com/gpu": 1}), ("arm64", {}), ("amd64", {"aws.amazon.com/neuron": 1})]
    images = [resolved.image_for(InstanceType("t", {"kubernetes.io/arch": arch}, has, {}, ())) for arch, has in kinds]
    assert images == [*builds, ""]


def test_an_image_name_matches_only_trusted_owners_and_the_newest_current_image_wins(aws, stub, types):
    def image(name, created, **more):
        return {"ImageId": name, "Architecture": "x86_64", "CreationDate": f"{created}-01-01T00:00:00.000Z", **more}

    asked = {"Filters": ANY, "IncludeDeprecated": True, "Owners": ["self", "amazon"]}
    withdrawn = image("ami-withdrawn", 2025, DeprecationTime="2025-06-01T00:00:00.000Z")
    terms = {"subnetSelectorTerms": [{"id": "subnet-1"}], "securityGroupSelectorTerms": [{"name": "nodes"}]}
    spec = {"instanceProfile": "nodes", "amiFamily": "AL2023", "amiSelectorTerms": [{"name": "base-*"}], **terms}
    with stub("ec2") as ec2:
        ec2.add_response("describe_subnets", {"Subnets": [{"SubnetId": "subnet-1"}]})
        ec2.add_response("describe_security_groups", {"SecurityGroups": [{"GroupId": "sg-1"}]})
        ec2.add_response("describe_images", {"Images": [image("ami-old", 2023), withdrawn], "NextToken": "2"}, asked)
        ec2.add_response("describe_images", {"Images": [image("ami-new", 2024)]}, asked | {"NextToken": "2"})
        resolved = Resolver(aws, Version()).resolve({"metadata": {"name": "default"}, "spec": spec})
    assert resolved.image_for(types["m5.large"]) == "ami-new"
