"""How to reach Kafka. Kept apart from the client, so that the command line starts quickly."""

import ssl
from dataclasses import dataclass, field

from pipeline.model.base import StowageError


@dataclass(frozen=True)
class KafkaSettings:
    servers: str  # HOST:PORT, with commas between several
    prefix: str = "stowage"  # of the topics, and the name of the consumer group
    partitions: int = 8  # only for a topic that does not exist yet
    tls: bool = False
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    mechanism: str = "SCRAM-SHA-512"
    username: str | None = None
    password: str | None = field(default=None, repr=False)

    @property
    def events_topic(self) -> str:
        return f"{self.prefix}-events"

    @property
    def checkpoints_topic(self) -> str:
        return f"{self.prefix}-checkpoints"

    @property
    def proposals_topic(self) -> str:
        return f"{self.prefix}-proposals"

    def ssl_context(self) -> ssl.SSLContext | None:
        if not (self.tls or self.ca_file or self.cert_file):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise StowageError(f"the certificates for Kafka cannot be loaded: {error}") from error
        return context
