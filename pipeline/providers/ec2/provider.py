"""Launches and terminates instances."""

import json
import queue
from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

from pipeline.model import names
from pipeline.model.catalog import InstanceType
from pipeline.model.decisions import Choice, Launch
from pipeline.model.outcomes import Launched
from pipeline.model.pools import NodeClass, NodePool
from pipeline.model.ports import Api, ApiError, Instance, Json, PermanentError, ShortageError
from pipeline.model.quantity import write_quantity
from pipeline.providers.ec2 import fleet
from pipeline.providers.ec2.aws import Aws, AwsError
from pipeline.providers.ec2.instances import (
    CLUSTER_TAG,
    CLUSTER_UID_TAG,
    POOL_TAG,
    Sightings,
    describe,
    describe_ids,
    instance_id,
    pool_tags,
    provider_id,
)
from pipeline.providers.ec2.nodeclass import CLASSES, Resolver
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.ec2.registration import pool_labels
from pipeline.providers.ec2.rival import live_karpenter
from pipeline.providers.ec2.templates import Templates, template_data
from pipeline.providers.ec2.userdata import ClusterAccess, user_data
from pipeline.providers.objects import NODE_POOLS, remove_objects

Read = TypeVar("Read")
_EFA = "vpc.amazonaws.com/efa"
# An earlier attempt may have launched, or the template is too new to be seen everywhere.
_WORTH_REPEATING = (
    "IdempotentParameterMismatch",
    "IdempotentCallInProgress",
    "InvalidLaunchTemplateName.NotFoundException",
)


class Ec2Provider:
    def __init__(
        self,
        aws: Aws,
        api: Api,
        options: Ec2Options,
        read: Callable[[Json], object],
        types: Callable[[], dict[str, InstanceType]],
    ) -> None:
        """`read` is the watcher's conversion, so that our hashes equal its own. `types` gives the catalog."""
        self._aws, self._api, self._options, self._read, self._types = aws, api, options, read, types
        self._booting = Sightings(aws)
        self.resolver = Resolver(aws, api)
        self.templates = Templates(aws, options.cluster_name)
        self.passed_over: queue.SimpleQueue[Choice] = queue.SimpleQueue()  # short, though another offering was had

    def prepare(self, decision: str, launch: Launch) -> str:
        try:
            return json.dumps(self._request(decision, launch), separators=(",", ":"))
        except AwsError as error:
            raise PermanentError(str(error)) if error.refused else error from None

    def launch(self, decision: str, launch: Launch, request: str) -> Launched:
        # The token covers a repeat that comes too soon for this lookup, and the lookup one that outlasts the token.
        ours = {CLUSTER_TAG: self._options.cluster_name, names.DECISION: decision, names.LAUNCH: launch.name}
        for found in describe(self._aws, {f"tag:{key}": [value] for key, value in ours.items()}):
            return Launched(
                decision, launch.name, found.provider_id, found.instance_type, found.zone, found.capacity_type
            )

        sent = json.loads(request)
        try:
            answer = self._aws.call("ec2:CreateFleet", **sent)
        except AwsError as error:
            if error.code in _WORTH_REPEATING or not (error.refused or error.code in fleet.SHORTAGE_CODES):
                raise
            answer = {"Errors": [{"ErrorCode": error.code, "ErrorMessage": str(error).partition(f"{error.code}: ")[2]}]}
        errors = answer.get("Errors", [])
        short = fleet.short_choices(launch, sent, errors)
        for entry in answer.get("Instances", ()):
            for instance in entry.get("InstanceIds", ()):
                for choice in short:
                    self.passed_over.put(choice)
                zone, bought = (
                    fleet.zone_of(entry, sent),
                    sent["TargetCapacitySpecification"]["DefaultTargetCapacityType"],
                )
                return Launched(decision, launch.name, provider_id(zone, instance), entry["InstanceType"], zone, bought)

        # The token is spent: sending it again would only bring this answer again.
        causes = {error.get("ErrorCode", ""): error.get("ErrorMessage", "")[:300] for error in errors}
        message = "EC2 launched nothing: " + "; ".join(f"{code}: {text}" for code, text in sorted(causes.items()))
        if short:
            raise ShortageError(message, short)
        self.templates.forget()
        raise PermanentError(message)

    def check(self, launch: Launch, launched: Launched) -> Launched:
        wanted = instance_id(launched.provider_id)
        found = self._booting.of(wanted)  # a new instance may not be listed yet
        if found and not found.is_up:
            raise PermanentError(
                f"the instance {wanted} is {found.state}: {found.state_reason or 'EC2 gives no reason'}"
            )
        return launched

    def terminate(self, instance: Instance) -> None:
        if not (wanted := instance_id(instance.provider_id)):
            raise PermanentError(f"{instance.node or instance.provider_id} is not an EC2 instance")
        # One too new to be listed is met again in instances().
        if found := describe_ids(self._aws, [wanted]).get(wanted):
            if found.tags.get(CLUSTER_TAG) != self._options.cluster_name:
                raise PermanentError(
                    f"the instance {wanted} was neither launched nor adopted by Stowage in this cluster"
                )
            if names.ADOPTED in found.tags and (rival := live_karpenter(self._api)):
                raise PermanentError(rival)
            if not found.is_ended:
                try:
                    self._aws.call("ec2:TerminateInstances", InstanceIds=[wanted])
                except AwsError as error:
                    raise PermanentError(str(error)) if error.code == "OperationNotPermitted" else error from None
        remove_objects(self._api, instance)

    def instances(self) -> list[Instance]:
        # Those with no Node are terminated. The uid keeps another cluster's safe from a --cluster-name that was copied.
        wanted = {
            f"tag:{CLUSTER_UID_TAG}": [self._cluster_uid],
            f"tag:{CLUSTER_TAG}": [self._options.cluster_name],
            "instance-state-name": ["pending", "running", "stopping", "stopped"],
        }
        return [
            Instance(
                each.provider_id,
                decision=each.tags.get(names.DECISION, ""),
                launch=each.tags[names.LAUNCH],
                created=each.launched,
            )
            for each in describe(self._aws, wanted)
            if names.LAUNCH in each.tags
        ]

    def _request(self, decision: str, launch: Launch) -> Json:
        if rival := live_karpenter(self._api):
            raise PermanentError(f"NodePool {launch.pool} is refused: {rival}")
        if launch.requests.get(_EFA):
            raise PermanentError(f"{_EFA} is not supported")
        _, pool = self._get(NodePool, f"{NODE_POOLS}/{launch.pool}", f"NodePool {launch.pool}")
        kind, _, name = pool.node_class.partition("/")
        if kind != "EC2NodeClass":
            raise PermanentError(
                f"NodePool {pool.key} has a node class of kind {kind}, and only EC2NodeClass is supported"
            )
        raw, node_class = self._get(NodeClass, f"{CLASSES}/{name}", f"EC2NodeClass {name}")
        resolved, cluster = self.resolver.resolve(raw), self._cluster
        capacity_type, overrides = fleet.overrides_for(launch, resolved, self._types())

        labels = pool_labels(pool, launch.labels) | {names.CAPACITY_TYPE: capacity_type}
        boot = user_data(resolved.spec, cluster, labels, pool.taints + pool.startup_taints, launch.hugepages)
        shared = (resolved.spec.get("tags") or {}) | {
            f"kubernetes.io/cluster/{cluster.name}": "owned",
            "eks:eks-cluster-name": cluster.name,
            CLUSTER_TAG: cluster.name,
            POOL_TAG: pool.key,
        }
        template = self.templates.ensure(template_data(resolved, boot, shared, ipv6=":" in cluster.cidr))

        tags = {"Name": launch.name} | shared | pool_tags(cluster.name, pool, node_class.spec_hash)
        tags |= {CLUSTER_UID_TAG: self._cluster_uid, names.DECISION: decision, names.LAUNCH: launch.name}
        if launch.hugepages:
            sizes = sorted(launch.hugepages.items())
            tags[names.HUGEPAGES] = " ".join(f"{size}={write_quantity(size, amount)}" for size, amount in sizes)
        return fleet.fleet_request(launch, template, capacity_type, overrides, tags)

    def _get(self, kind: type[Read], path: str, shown: str) -> tuple[Json, Read]:
        try:
            raw = self._api.call("GET", path)
        except ApiError as error:
            raise PermanentError(f"{shown} does not exist") if error.status == 404 else error from None
        if raw["metadata"].get("deletionTimestamp"):
            raise PermanentError(f"{shown} is being deleted")
        if not isinstance(read := self._read(raw), kind):
            raise PermanentError(f"{shown} cannot be read: {getattr(read, 'message', 'its version is unknown')}")
        return raw, read

    @cached_property
    def _cluster_uid(self) -> str:
        return str(self._api.call("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"])

    @cached_property
    def _cluster(self) -> ClusterAccess:
        options = self._options
        endpoint, ca, cidr = options.cluster_endpoint, options.cluster_ca, options.cluster_cidr
        if not (endpoint and ca and cidr):
            found = self._aws.call("eks:DescribeCluster", name=options.cluster_name)["cluster"]
            network = found.get("kubernetesNetworkConfig", {})
            endpoint, ca = endpoint or found["endpoint"], ca or found["certificateAuthority"]["data"]
            cidr = cidr or network.get("serviceIpv6Cidr") or network.get("serviceIpv4Cidr", "")
        if not cidr:
            raise PermanentError(f"EKS gives no service CIDR for {options.cluster_name}: pass --cluster-cidr")
        return ClusterAccess(options.cluster_name, endpoint, ca, cidr)
