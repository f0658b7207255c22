"""The provider's chores between decisions. Each may fail or be cut short, and is simply done again."""

import threading
import time
from collections.abc import Callable, Sequence, Set
from functools import cached_property
from typing import TypeAlias

import structlog

from pipeline.model import names
from pipeline.model.base import MINUTE, Millis
from pipeline.model.control import Notice, Pause, Shortage
from pipeline.model.events import Gone
from pipeline.model.nodes import Node
from pipeline.model.pools import NodePool
from pipeline.model.ports import Api, ApiError
from pipeline.planning.lifecycle import is_ours
from pipeline.providers.ec2.aws import Aws, AwsError
from pipeline.providers.ec2.instances import (
    CLUSTER_TAG,
    describe,
    describe_ids,
    instance_id,
)
from pipeline.providers.ec2.nodeclass import CLASSES, Resolved, report_status
from pipeline.providers.ec2.notices import cloud_drift, read_message, supersedes
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.ec2.provider import Ec2Provider
from pipeline.providers.ec2.registrar import View
from pipeline.providers.ec2.rival import live_karpenter

log = structlog.get_logger()

Publish: TypeAlias = Callable[[Sequence[Notice | Shortage | Pause | Gone]], None]  # returns once they are in the log

RIVAL_PAUSE = "karpenter"
HIDDEN_SECONDS = 10  # before SQS hands a message out again: a small part of a spot warning's two minutes
SHORTAGE_REST: Millis = 3 * MINUTE
_NOTICE_KEPT: Millis = 15 * MINUTE  # past its deadline with no node, in case the node is only now joining


def _now() -> Millis:
    return time.time_ns() // 1_000_000


class Upkeep:
    def __init__(
        self, provider: Ec2Provider, aws: Aws, api: Api, options: Ec2Options, view: View, publish: Publish
    ) -> None:
        self._provider, self._aws, self._api, self._options = provider, aws, api, options
        self._view, self._publish = view, publish
        self._resolved: dict[str, Resolved] = {}  # by the NodeClass's key
        self._rival = ""
        self._amending = threading.Lock()

    def watch_for_karpenter(self) -> None:
        rival = self._rival = live_karpenter(self._api)
        with self._view() as state:
            paused = RIVAL_PAUSE in state.all(Pause)
        if rival and not paused:
            log.error("refusing to run the pools", cause=rival)
            self._publish([Pause(RIVAL_PAUSE, rival)])
        elif paused and not rival:
            self._publish([Gone("Pause", RIVAL_PAUSE)])

    def follow_classes(self) -> None:
        """Say in each EC2NodeClass's status what it selects."""
        resolved = {}
        for node_class in [] if self._rival else self._api.call("GET", CLASSES)["items"]:
            name = node_class["metadata"]["name"]
            try:
                if found := report_status(self._api, self._provider.resolver, node_class):
                    resolved[f"EC2NodeClass/{name}"] = found
            except (AwsError, ApiError) as error:
                log.warning("a node class could not be resolved", node_class=name, cause=str(error))
        self._resolved = resolved

    def report_shortages(self) -> None:
        passed_over, shortages = self._provider.passed_over, {}
        while not passed_over.empty():
            choice = passed_over.get()
            key = f"{choice.instance_type}/{choice.zone}/{choice.capacity_type}"
            shortages[key] = Shortage(key, _now() + SHORTAGE_REST, "EC2 was short of it")
        if shortages:
            self._publish(list(shortages.values()))

    def read_queue(self, wait_seconds: int = 20) -> None:
        """A message is deleted only once its notice is in the log. Until then SQS hands it out again."""
        if self._rival:
            return  # a second reader would take Karpenter's messages
        answer = self._aws.call(
            "sqs:ReceiveMessage",
            QueueUrl=self._queue_url,
            MaxNumberOfMessages=10,
            WaitTimeSeconds=wait_seconds,
            VisibilityTimeout=HIDDEN_SECONDS,
        )
        if not (messages := answer.get("Messages", [])):
            return
        words = []
        for message in messages:
            try:
                words += read_message(message["Body"])
            except ValueError as error:
                log.warning(
                    "dropping a message that is no EventBridge event", id=message["MessageId"], cause=str(error)
                )

        ours = describe_ids(self._aws, {word.instance for word in words})
        notices, shortages = [], []
        for word in words:
            instance = ours.get(word.instance)
            if instance and instance.tags.get(CLUSTER_TAG) == self._options.cluster_name:
                notices.append(Notice(instance.provider_id, "Interrupted", word.message, word.deadline))
                if word.is_spot:
                    key = f"{instance.instance_type}/{instance.zone}/{names.SPOT}"
                    shortages.append(Shortage(key, _now() + SHORTAGE_REST, "EC2 is taking one back"))
        if shortages:
            self._publish(shortages)  # first, so that the replacement is not the offering that is being taken back
        self._amend(notices)
        handles = [{"Id": str(index), "ReceiptHandle": m["ReceiptHandle"]} for index, m in enumerate(messages)]
        self._aws.call("sqs:DeleteMessageBatch", QueueUrl=self._queue_url, Entries=handles)

    def survey(self) -> None:
        """Compare our nodes with their instances, for drift and for ends that no message announced."""
        with self._view() as state:
            if state.oldest_sync() is None:
                return
            nodes = {node.provider_id: node for node in state.all(Node).values() if is_ours(node)}
            pools, catalog, old = dict(state.all(NodePool)), state.catalog, list(state.all(Notice).values())
        types, classes, now = {kind.name: kind for kind in catalog.types}, self._resolved, _now()
        instances = {
            each.id: each for each in describe(self._aws, {f"tag:{CLUSTER_TAG}": [self._options.cluster_name]})
        }
        notices, settled = [], set()
        for key, node in nodes.items():
            instance, pool = instances.get(instance_id(key)), pools.get(node.pool)
            if instance is None:
                # A listing can lag, so the kubelet has to be silent too.
                if (
                    not node.ready
                    and node.created < now - _NOTICE_KEPT
                    and not describe_ids(self._aws, [instance_id(key)])
                ):
                    notices.append(Notice(key, "Interrupted", "its instance no longer exists", now))
            elif not instance.is_up:
                notices.append(Notice(key, "Interrupted", f"its instance is {instance.state}", now))
            elif pool and pool.node_class in classes:
                if cause := cloud_drift(instance, classes[pool.node_class], types.get(instance.instance_type)):
                    notices.append(Notice(key, "Drifted", cause))
                else:
                    settled.add(key)
        departed = {each.key for each in old if each.key not in nodes and each.deadline < now - _NOTICE_KEPT}
        self._amend(notices, settled, departed)

    def _amend(self, notices: list[Notice], settled: Set[str] = frozenset(), departed: Set[str] = frozenset()) -> None:
        """`settled` instances no longer drift. The lock keeps a survey from overwriting a spot notice."""
        with self._amending:
            with self._view() as state:
                known = dict(state.all(Notice))
            changes: dict[str, Notice | Gone] = {
                key: Gone("Notice", key)
                for key, notice in known.items()
                if key in departed or (key in settled and notice.reason == "Drifted")
            }
            for notice in notices:
                if supersedes(notice, known.get(notice.key)):
                    known[notice.key] = changes[notice.key] = notice
            if changes:
                self._publish(list(changes.values()))

    @cached_property
    def _queue_url(self) -> str:
        queue = self._options.interruption_queue
        return queue if "://" in queue else str(self._aws.call("sqs:GetQueueUrl", QueueName=queue)["QueueUrl"])
