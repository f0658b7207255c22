"""Starts a process's roles, and stops them on a signal."""

import signal
import sys
import time
from contextlib import ExitStack
from functools import partial

import structlog

from pipeline.planning.rounds import warm_up
from pipeline.providers.ec2.options import Ec2Options
from pipeline.services.actuating import actuate
from pipeline.services.arbitrating import arbitrate_rounds
from pipeline.services.endpoints import serving
from pipeline.services.leadership import lead
from pipeline.services.monitoring import Monitor
from pipeline.services.processing import Processor
from pipeline.services.recording import record_history
from pipeline.services.runtime import Config, Runtime
from pipeline.services.transport import open_log
from pipeline.services.watching import watch
from pipeline.store.database import Database
from pipeline.store.schema import migrate
from pipeline.watcher.client import KubeClient

logger = structlog.get_logger()

_STOP_SECONDS = 10


def run(
    config: Config, database: Database, client: KubeClient | None, ec2: Ec2Options, address: tuple[str, int] | None
) -> None:
    """Returns once told to stop. Only the watcher and the actuator need a client."""
    # Threads that wait on servers should not also wait long for the GIL.
    sys.setswitchinterval(0.001)
    migrate(database)
    with ExitStack() as stack:
        runtime = Runtime(config, database, stack.enter_context(open_log(database, config.kafka, create=True)))
        monitor = Monitor(runtime)
        if address:
            stack.enter_context(serving(*address, {"/healthz": monitor.why_dead, "/readyz": monitor.why_unready}))
        signals: list[int] = []
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda received, _: signals.append(received))  # a handler must take no lock
        logger.info(
            "starting",
            name=runtime.name,
            roles=sorted(config.roles),
            mode=config.settings.mode,
            provider=config.settings.provider,
            database=database.name,
            kafka=config.kafka and config.kafka.servers,
        )
        runtime.start("fold", partial(runtime.view.run, runtime.stopping))
        runtime.start("monitor", monitor.run)
        _start_roles(runtime, client, ec2)
        while not signals and not runtime.stopping.wait(0.2):
            pass
        logger.info("stopping")
        runtime.stop(_STOP_SECONDS)
    if runtime.fatal:
        raise runtime.fatal


def _start_roles(runtime: Runtime, client: KubeClient | None, ec2: Ec2Options) -> None:
    roles, settings = runtime.config.roles, runtime.config.settings
    if roles & {"processor", "arbiter"}:
        runtime.start("compiler", partial(_compile, runtime), is_awaited=False)
    else:
        runtime.is_warm.set()
    if client and "watcher" in roles:
        runtime.start("watcher", partial(lead, runtime, "watcher", partial(watch, client=client)))
    if "processor" in roles:
        Processor(runtime).start()
    if "arbiter" in roles:
        runtime.start("arbiter", partial(_lead_once_warm, runtime))
        runtime.start("history", partial(lead, runtime, "history", record_history))
    if client and "actuator" in roles and (settings.mode == "act" or settings.provider == "ec2"):
        runtime.start("actuator", partial(lead, runtime, "actuator", partial(actuate, client=client, ec2=ec2)))


def _compile(runtime: Runtime) -> None:
    logger.info("loading the planner; the first start after an install compiles it, which takes a while")
    began = time.monotonic()
    warm_up()
    logger.info("the planner is ready", seconds=round(time.monotonic() - began, 1))
    runtime.is_warm.set()


def _lead_once_warm(runtime: Runtime) -> None:
    if runtime.await_warmth():
        lead(runtime, "arbiter", arbitrate_rounds)
