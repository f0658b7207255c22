"""Finds the Nodes of our instances as they join, and adopts those that it is told to."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

import structlog

from pipeline.cluster.state import State
from pipeline.model import names
from pipeline.model.catalog import InstanceType
from pipeline.model.nodes import Node
from pipeline.model.pools import NodeClass, NodePool
from pipeline.model.ports import Api, ApiError
from pipeline.planning.lifecycle import is_ours
from pipeline.providers.ec2.aws import Aws, AwsError, tag_list
from pipeline.providers.ec2.instances import CLUSTER_TAG, POOL_TAG, Described, describe_ids, instance_id, pool_tags
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.ec2.registration import is_initializing, registration
from pipeline.providers.ec2.rival import live_karpenter
from pipeline.providers.objects import NODE_POOLS, NODES

log = structlog.get_logger()

View: TypeAlias = Callable[[], AbstractContextManager[State]]  # holds the fold still
_STRANGER_SECONDS = 60  # how long a node goes unexamined once it is found not to be ours
_SETTLE_SECONDS = 5  # the same after a write, which takes a moment to come back through the log, or after a failure


class Registrar:
    def __init__(self, aws: Aws, api: Api, options: Ec2Options, view: View) -> None:
        self._aws, self._api, self._options, self._view = aws, api, options, view
        self._resting: dict[tuple[str, str], float] = {}  # by step and node uid: until when

    def register_nodes(self) -> None:
        with self._view() as state:
            if state.oldest_sync() is None or not state.catalog.types:
                return
            nodes, pools, classes = (
                list(state.all(Node).values()),
                dict(state.all(NodePool)),
                dict(state.all(NodeClass)),
            )
            catalog, flights = state.catalog, list(state.ledger.flights.values())
        now = time.monotonic()
        self._resting = {key: until for key, until in self._resting.items() if until > now}
        unmarked = {}
        for node in nodes:
            if not is_ours(node):
                if ("register", node.uid) not in self._resting and (instance := instance_id(node.provider_id)):
                    unmarked[instance] = node
            elif is_initializing(node, pools.get(node.pool)) and ("initialize", node.uid) not in self._resting:
                with self._step("initialize", node):
                    labelled = {"metadata": {"labels": {names.INITIALIZED: "true"}}}
                    self._api.call("PATCH", f"{NODES}/{node.key}", labelled)
        if not unmarked:
            return

        described, types = describe_ids(self._aws, unmarked), {kind.name: kind for kind in catalog.types}
        planned = {launch.name: launch.labels for flight in flights for launch in flight.decision.launch}
        for key, node in unmarked.items():
            with self._step("register", node):
                if (found := described.get(key)) is None:
                    continue  # EC2's listing may lag
                if node.pool in self._options.adopt and (pool := pools.get(node.pool)):
                    self._adopt(found, pool, classes.get(pool.node_class))
                if found.tags.get(CLUSTER_TAG) == self._options.cluster_name and POOL_TAG in found.tags:
                    labels = planned.get(found.tags.get(names.LAUNCH, ""), {})
                    self._register(node, found, pools.get(found.tags[POOL_TAG]), types.get(found.instance_type), labels)
                else:
                    self._resting["register", node.uid] = now + _STRANGER_SECONDS

    @contextmanager
    def _step(self, step: str, node: Node) -> Iterator[None]:
        """One node's failure stops only itself."""
        self._resting[step, node.uid] = time.monotonic() + _SETTLE_SECONDS
        try:
            yield
        except (ApiError, AwsError) as error:
            if isinstance(error, ApiError) and error.status == 409:
                del self._resting[step, node.uid]  # a new node has many writers
            elif not isinstance(error, ApiError) or error.status != 404:
                log.warning(f"could not {step} a node", node=node.key, cause=str(error))

    def _register(
        self, node: Node, instance: Described, pool: NodePool | None, kind: InstanceType | None, planned: dict[str, str]
    ) -> None:
        template = self._api.call("GET", f"{NODE_POOLS}/{pool.key}")["spec"]["template"] if pool else {}
        annotations = template.get("metadata", {}).get("annotations", {})
        live = self._api.call("GET", f"{NODES}/{node.key}")
        if live["metadata"]["uid"] == node.uid:
            self._api.call(
                "PATCH", f"{NODES}/{node.key}", registration(live, instance, pool, annotations, kind, planned)
            )

    def _adopt(self, instance: Described, pool: NodePool, node_class: NodeClass | None) -> None:
        """A label on the Node is not enough: the instance's own tags must place it in this cluster and pool."""
        cluster, tags = self._options.cluster_name, instance.tags
        is_karpenters = tags.get(names.POOL) == pool.key and tags.get(f"kubernetes.io/cluster/{cluster}") == "owned"
        if is_karpenters and CLUSTER_TAG not in tags and not live_karpenter(self._api):
            ours = pool_tags(cluster, pool, node_class.spec_hash if node_class else "") | {names.ADOPTED: "true"}
            self._aws.call("ec2:CreateTags", Resources=[instance.id], Tags=tag_list(ours))
            tags.update(ours)
            log.info("adopted an instance", instance=instance.id, pool=pool.key)
