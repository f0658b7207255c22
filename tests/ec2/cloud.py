"""An AWS account on moto, and stand-ins for the machines that boot in it."""

import base64
import contextlib
import datetime
import email
import json
import logging
import os
import re
import secrets
from unittest import mock

import boto3

from tests.stack import ApiError
from tests.stack.manifests import node_pool
from tests.stack.server import Repeating

REGION = "us-east-1"
ZONES = ("us-east-1a", "us-east-1b")
SECRET = "join-token-5f1c9a"  # in the node class's user data, and nowhere else
CATALOG = """\
name,vcpu,memory_mib,max_pods,accelerator_resource,accelerator_count,on_demand_usd_per_hour,spot_usd_per_hour,zone
""" + "".join(
    f"{row},{zone}\n"
    for row in (
        "m5.large,2,8192,29,,,0.096,0.035",
        "m5a.large,2,8192,29,,,0.098,0.036",
        "m5.xlarge,4,16384,58,,,0.192,0.07",
        "m6g.large,2,8192,29,,,0.077,0.03",
        "dl1.24xlarge,96,786432,737,habana.ai/gaudi,8,13.109,",
    )
    for zone in (*ZONES, "us-east-1c")
)


class Account:
    """One cluster's network, image, role and queue. The names are its own, so tests can share a server."""

    def __init__(self, endpoint):
        self.endpoint, self.name = endpoint, f"shop-{secrets.token_hex(4)}"
        self.ec2, self.iam, self.sqs, eks = (
            boto3.client(service, region_name=REGION, endpoint_url=endpoint) for service in ("ec2", "iam", "sqs", "eks")
        )
        self.discovery = {"karpenter.sh/discovery": self.name}
        self.vpc = self.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [self._subnet(zone, index) for index, zone in enumerate(ZONES)]
        self.group, self.image = self.add_group(), self.add_image()
        role = self.iam.create_role(RoleName=self.name, AssumeRolePolicyDocument="{}")["Role"]
        self.iam.create_instance_profile(InstanceProfileName=f"{self.name}-nodes")
        self.iam.add_role_to_instance_profile(InstanceProfileName=f"{self.name}-nodes", RoleName=self.name)
        network = {"serviceIpv4Cidr": "172.20.0.0/16"}
        eks.create_cluster(name=self.name, roleArn=role["Arn"], resourcesVpcConfig={}, kubernetesNetworkConfig=network)
        self.queue = self.sqs.create_queue(QueueName=self.name)["QueueUrl"]

    def _discoverable(self, resource):
        self.ec2.create_tags(Resources=[resource], Tags=[{"Key": k, "Value": v} for k, v in self.discovery.items()])
        return resource

    def _subnet(self, zone, index):
        made = self.ec2.create_subnet(VpcId=self.vpc, CidrBlock=f"10.0.{index}.0/24", AvailabilityZone=zone)
        return self._discoverable(made["Subnet"]["SubnetId"])

    def add_group(self):
        made = self.ec2.create_security_group(GroupName=secrets.token_hex(4), Description="nodes", VpcId=self.vpc)
        return self._discoverable(made["GroupId"])

    def add_image(self):
        from moto.ec2 import ec2_backends

        image = self.ec2.register_image(Name=secrets.token_hex(4))["ImageId"]
        ec2_backends["123456789012"][REGION].amis[image].architecture = "x86_64"  # moto's RegisterImage drops it
        return self._discoverable(image)

    def node_class(self, **spec):
        terms = {f"{kind}SelectorTerms": [{"tags": self.discovery}] for kind in ("ami", "subnet", "securityGroup")}
        own = {"amiFamily": "AL2023", "role": self.name, "userData": f"#!/bin/bash\nregister {SECRET}\n", **terms}
        kind = {"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass"}
        return {**kind, "metadata": {"name": "default"}, "spec": own | spec}

    def run_arguments(self, catalog, folder):
        aws = ("--cluster-name", self.name, "--region", REGION, "--interruption-queue", self.name)
        return (
            "run",
            "--act",
            "--provider",
            "ec2",
            "--catalog",
            catalog,
            "--database",
            f"sqlite:///{folder}/state.db",
            *aws,
        )

    def instances(self, states=("pending", "running")):
        wanted = {f"tag:kubernetes.io/cluster/{self.name}": ["owned"], "instance-state-name": list(states)}
        found = self.ec2.describe_instances(Filters=[{"Name": k, "Values": v} for k, v in wanted.items()])
        return [instance for reservation in found["Reservations"] for instance in reservation["Instances"]]

    def run_instance(self, **tags):
        """One that somebody else launched in the cluster."""
        tags = [{"Key": k, "Value": v} for k, v in {f"kubernetes.io/cluster/{self.name}": "owned", **tags}.items()]
        return self.ec2.run_instances(
            ImageId=self.image, InstanceType="m5.large", SubnetId=self.subnets[0], SecurityGroupIds=[self.group],
            MinCount=1, MaxCount=1, TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
        )["Instances"][0]  # fmt: skip

    def user_data(self, instance):
        found = self.ec2.describe_instance_attribute(InstanceId=instance["InstanceId"], Attribute="userData")
        return base64.b64decode(found["UserData"].get("Value", ""))

    def send(self, kind, detail):
        self.sqs.send_message(QueueUrl=self.queue, MessageBody=event(kind, detail))

    def interrupt(self, instance_id):
        self.send(
            "EC2 Spot Instance Interruption Warning", {"instance-id": instance_id, "instance-action": "terminate"}
        )

    def queued(self):
        counts = self.sqs.get_queue_attributes(QueueUrl=self.queue, AttributeNames=["All"])["Attributes"]
        return int(counts["ApproximateNumberOfMessages"]) + int(counts["ApproximateNumberOfMessagesNotVisible"])


def event(kind, detail, time=None):
    time = time or f"{datetime.datetime.now(datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"
    return json.dumps({"version": "0", "source": "aws.ec2", "detail-type": kind, "time": time, "detail": detail})


def ec2_pool(capacity_type="on-demand", annotations=None, **template):
    pool = node_pool(requirements=[{"key": "karpenter.sh/capacity-type", "operator": "In", "values": [capacity_type]}])
    pool["metadata"]["annotations"] = annotations or {}
    pool["spec"]["disruption"]["consolidateAfter"] = "0s"
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    pool["spec"]["template"]["spec"] |= {"nodeClassRef": reference, **template}
    return pool


def homes(cluster):
    """The node of each running pod."""
    pods = [pod for pod in cluster.list("Pod", "default") if "deletionTimestamp" not in pod["metadata"]]
    return [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]


def provider_id(instance):
    return f"aws:///{instance['Placement']['AvailabilityZone']}/{instance['InstanceId']}"


def parts_of(user_data):
    parts = email.message_from_bytes(user_data).get_payload()
    return [(part.get_content_type(), part.get_payload(decode=True).decode()) for part in parts]


def booted_node(account, instance, types):
    """The Node that a kubelet would register, going by nothing but the instance's type and user data."""
    user_data, name = account.user_data(instance), instance["InstanceId"]
    kubelet = json.loads(parts_of(user_data)[-1][1])["spec"]["kubelet"]
    labels = dict(pair.split("=") for pair in kubelet["flags"][0].removeprefix("--node-labels=").split(","))
    room = dict(types[instance["InstanceType"]].allocatable)
    for pages, kilobytes in re.findall(r"echo (\d+) > \S+/hugepages-(\d+)kB/nr_hugepages", user_data.decode()):
        reserved = int(pages) * int(kilobytes) * 1024
        room[{"2048": "hugepages-2Mi", "1048576": "hugepages-1Gi"}[kilobytes]] = reserved
        room["memory"] -= reserved
    written = {resource: f"{amount}m" if resource == "cpu" else str(amount) for resource, amount in room.items()}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels | {"kubernetes.io/hostname": name}},
        "spec": {"providerID": provider_id(instance), "taints": kubelet["config"]["registerWithTaints"]},
        "status": {"capacity": written, "allocatable": written},
    }


class Machines(Repeating):
    """Registers a Node for each new instance, `boot_seconds` after its launch and while `booting` is set."""

    def __init__(self, account, cluster, types, boot_seconds=0):
        self.account, self.cluster, self.types, self.boot_seconds = account, cluster, types, boot_seconds
        self.booting, self._booted = True, set()

    def step(self):
        for instance in self.account.instances() if self.booting else ():
            age = datetime.datetime.now(datetime.UTC) - instance["LaunchTime"]
            if instance["InstanceId"] not in self._booted and age.total_seconds() >= self.boot_seconds:
                self._booted.add(instance["InstanceId"])
                # moto ignores the launch template's groups, which would make every node drift at the next survey.
                groups = [self.account.group]
                self.account.ec2.modify_instance_attribute(InstanceId=instance["InstanceId"], Groups=groups)
                with contextlib.suppress(ApiError):
                    self.cluster.create(booted_node(self.account, instance, self.types))


@contextlib.contextmanager
def moto_server():
    with mock.patch.dict(os.environ, MOTO_EC2_LOAD_DEFAULT_AMIS="false"):
        from moto.server import ThreadedMotoServer

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
        server.start()
        try:
            yield "http://{}:{}".format(*server.get_host_and_port())
        finally:
            server.stop()
