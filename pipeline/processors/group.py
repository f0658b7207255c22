"""Membership of the processors' consumer group, through faust: which partitions are ours, and their records."""

import asyncio
import ssl
import tempfile
import threading
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import faust
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode.supervisors import CrashingSupervisor

from pipeline.model.base import StowageError


class GroupCrashedError(StowageError):
    """faust cannot be started again within a process."""


class Access(Protocol):
    @property
    def servers(self) -> str: ...
    @property
    def prefix(self) -> str: ...
    @property
    def events_topic(self) -> str: ...
    @property
    def mechanism(self) -> str: ...
    @property
    def username(self) -> str | None: ...
    @property
    def password(self) -> str | None: ...
    def ssl_context(self) -> ssl.SSLContext | None: ...


class Member:
    """The callbacks run off the event loop, but for `own`, which must be quick."""

    def __init__(
        self,
        access: Access,
        own: Callable[[frozenset[int]], None],
        resume_at: Callable[[], list[int] | None],
        take: Callable[[int, int, bytes], None],
    ) -> None:
        self._access = access
        self._own = own
        self._resume_at = resume_at
        self._take = take

    def run(self, stop: threading.Event) -> None:
        with tempfile.TemporaryDirectory(prefix="stowage-") as folder:
            asyncio.run(self._serve(stop, folder))

    async def _serve(self, stop: threading.Event, folder: str) -> None:
        app = self._app(folder)
        starting = asyncio.ensure_future(app.start())  # it returns only once the group is joined
        while not stop.is_set():
            if app.crashed or (starting.done() and starting.exception()):
                raise GroupCrashedError(f"the consumer group failed: {app.crash_reason or starting.exception()!r}")
            await asyncio.sleep(0.25)
        await app.stop()

    def _app(self, folder: str) -> faust.App:
        access, resume_at = self._access, self._resume_at

        class Consumer(driver.Consumer):
            async def seek_to_committed(self) -> Mapping[TP, int]:
                """faust would undo a seek made in any of its hooks. Kafka's own commits only serve dashboards."""
                if (stored := await asyncio.to_thread(resume_at)) is None:
                    return await super().seek_to_committed()
                offsets = {place: stored[place.partition] for place in self.assignment()}
                await self.seek_wait(offsets)
                return offsets

        class App(faust.App):
            def _new_transport(self) -> Any:
                transport = type("Transport", (driver.Transport,), {"Consumer": Consumer})
                return transport(self.conf.broker_consumer, self)

        app = App(
            access.prefix,
            broker=[f"kafka://{server}" for server in access.servers.split(",")],
            broker_credentials=_credentials(access),
            broker_session_timeout=6,  # the least that a broker allows by default
            broker_heartbeat_interval=1,
            broker_rebalance_timeout=15,
            broker_request_timeout=20,
            agent_supervisor=CrashingSupervisor,  # the default one skips the record that failed
            stream_buffer_maxsize=1024,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            datadir=folder,
        )

        @app.agent(app.topic(access.events_topic, value_serializer="raw", key_serializer="raw"), name="materializer")
        async def materialize(stream: Any) -> None:
            async for event in stream.events():
                message = event.message
                await asyncio.to_thread(self._take, message.partition, message.offset, message.value or b"")

        @app.on_partitions_revoked.connect
        async def revoked(*_: Any, **__: Any) -> None:
            self._own(frozenset())

        @app.on_partitions_assigned.connect
        async def assigned(*_: Any, **__: Any) -> None:
            self._own(frozenset(place.partition for place in app.consumer.assignment()))

        return app


def _credentials(access: Access) -> faust.SASLCredentials | faust.SSLCredentials | None:
    context = access.ssl_context()
    if access.username:
        return faust.SASLCredentials(
            username=access.username, password=access.password, mechanism=access.mechanism, ssl_context=context
        )
    return faust.SSLCredentials(context) if context else None
