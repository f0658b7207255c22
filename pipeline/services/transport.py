"""Picks the log's transport."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from pipeline.log.base import Log
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.settings import KafkaSettings
from pipeline.store.database import Database
from pipeline.store.schema import require_current


@contextmanager
def open_log(database: str | Database, kafka: KafkaSettings | None, *, create: bool = False) -> Iterator[Log]:
    """The log in Kafka if there is one, and otherwise the one in the database."""
    with ExitStack() as stack:
        if kafka:
            from pipeline.log.kafka import KafkaLog

            yield stack.enter_context(closing(KafkaLog(kafka, create=create)))
        else:
            if isinstance(database, str):
                database = stack.enter_context(Database(database, read_only=True))
            require_current(database)
            yield stack.enter_context(closing(EmbeddedLog(database, create=create)))
