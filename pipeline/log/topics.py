"""Makes the Kafka topics, and checks that existing ones cannot lose our records."""

from contextlib import suppress

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import TopicAlreadyExistsError

from pipeline.log.settings import KafkaSettings
from pipeline.model.base import HOUR, StowageError

LARGEST_RECORD = 16 << 20
_COMMON = {"cleanup.policy": "delete", "max.message.bytes": str(LARGEST_RECORD), "segment.bytes": str(64 << 20)}
# Stowage trims these itself, since only it knows where a checkpoint stands.
_KEPT = {**_COMMON, "retention.ms": "-1", "retention.bytes": "-1"}
_FLEETING = {**_COMMON, "retention.ms": str(HOUR), "segment.ms": str(HOUR)}


def create_topics(admin: KafkaAdminClient, settings: KafkaSettings) -> None:
    wanted = {
        settings.events_topic: (settings.partitions, _KEPT),
        settings.checkpoints_topic: (2, _KEPT),
        settings.proposals_topic: (1, _FLEETING),
    }
    existing = set(admin.list_topics())
    replicas = min(3, len(admin.describe_cluster()["brokers"]))
    for name, (partitions, configs) in wanted.items():
        if name not in existing:
            configs = {**configs, "min.insync.replicas": str(max(1, replicas - 1))}
            topic = {"num_partitions": partitions, "replication_factor": replicas, "configs": configs}
            with suppress(TopicAlreadyExistsError):  # another of our processes was quicker
                admin.create_topics({name: topic})
    admin.wait_for_topics(list(wanted), timeout_ms=30_000)


def check_topics(admin: KafkaAdminClient, settings: KafkaSettings) -> None:
    topics = [settings.events_topic, settings.checkpoints_topic, settings.proposals_topic]
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in topics]
    for name, configs in admin.describe_configs(resources, config_filter="all")["topic"].items():
        if not configs:
            raise StowageError(f"the settings of the topic {name} cannot be read; is DescribeConfigs allowed?")
        if "compact" in configs["cleanup.policy"]["value"]:
            raise StowageError(f"the topic {name} is compacted, which loses records; set cleanup.policy=delete")
        if int(configs["max.message.bytes"]["value"]) < LARGEST_RECORD:
            raise StowageError(f"the topic {name} cannot hold a large round; set max.message.bytes={LARGEST_RECORD}")
    if describe(admin, settings.checkpoints_topic)[1] < 2:
        raise StowageError(f"the topic {settings.checkpoints_topic} needs two partitions")


def describe(admin: KafkaAdminClient, topic: str) -> tuple[str, int]:
    """The topic's id, and how many partitions it has: none if it does not exist."""
    [found] = admin.describe_topics([topic])
    return str(found["topic_id"]), len(found["partitions"])
