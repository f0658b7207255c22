"""The options of every Kafka client, and a first connection that says why it failed."""

import asyncio
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import KafkaTimeoutError

from pipeline.log.settings import KafkaSettings
from pipeline.model.base import StowageError

_PROBE_MS = 15_000


class KafkaUnavailableError(StowageError):
    pass


def client_options(settings: KafkaSettings) -> dict[str, Any]:
    context = settings.ssl_context()
    options = {
        "bootstrap_servers": settings.servers.split(","),
        "client_id": settings.prefix,
        "security_protocol": ("SASL_" if settings.username else "") + ("SSL" if context else "PLAINTEXT"),
        "ssl_context": context,
        "bootstrap_timeout_ms": 5000,
        "request_timeout_ms": 8000,
        "reconnect_backoff_max_ms": 1000,  # the default leaves us away for up to 30 s after the broker is back
    }
    if settings.username:
        user = {"sasl_plain_username": settings.username, "sasl_plain_password": settings.password}
        options |= {"sasl_mechanism": settings.mechanism, **user}
    return options


def connect_admin(settings: KafkaSettings) -> KafkaAdminClient:
    """kafka-python retries a refused password or certificate until its time is up, and then names only the time-out."""
    options = client_options(settings)
    try:
        return KafkaAdminClient(**options)
    except KafkaTimeoutError:
        failures = asyncio.run(_probe_brokers(options))
        if all(failures):
            raise KafkaUnavailableError(f"Kafka at {settings.servers}: {'; '.join(dict.fromkeys(failures))}") from None
    return KafkaAdminClient(**options)  # a broker that has just started is slow over its first handshakes


async def _probe_brokers(options: dict[str, Any]) -> list[str]:
    """For each broker, why one connection fails, or the empty string."""
    from aiokafka.conn import create_conn
    from aiokafka.errors import KafkaError

    security = {name: value for name, value in options.items() if name.startswith(("security_", "ssl_", "sasl_"))}

    async def probe(server: str) -> str:
        host, _, port = server.rpartition(":")
        try:
            connection = await create_conn(host.strip("[]"), int(port), request_timeout_ms=_PROBE_MS, **security)
        except TimeoutError:
            return "it does not answer"
        except (OSError, KafkaError) as error:
            return str(error) or type(error).__name__
        connection.close()
        return ""

    return await asyncio.gather(*map(probe, options["bootstrap_servers"]))
