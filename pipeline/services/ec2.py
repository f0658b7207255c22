"""Wires the ec2 provider to the API server and the log, and runs its chores."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import structlog

from pipeline.model.base import StowageError
from pipeline.model.catalog import Catalog, InstanceType
from pipeline.providers.ec2 import catalog
from pipeline.providers.ec2.aws import Aws
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.ec2.provider import Ec2Provider
from pipeline.providers.ec2.registrar import Registrar, View
from pipeline.providers.ec2.upkeep import Upkeep
from pipeline.services import logs
from pipeline.services.runtime import FatalError
from pipeline.watcher.client import KubeClient
from pipeline.watcher.convert import from_dict

log = structlog.get_logger()

_MOST_RETRY_SECONDS = 60


def fetch_catalog(region: str | None) -> Catalog:
    logs.configure("warning", as_json=False, secrets=())  # off stdout, where the catalog goes
    return catalog.fetch_catalog(Aws(region))


@contextmanager
def ec2_provider(
    options: Ec2Options,
    client: KubeClient,
    view: View,
    publish: Callable[[Sequence[Any]], None],
    *,
    act: bool,
    with_catalog: bool,
) -> Iterator[Ec2Provider | None]:
    """Without `act` there is no provider, and the only chore is to keep the catalog current."""
    if act and not options.cluster_name:
        raise FatalError("--provider ec2 needs --cluster-name in order to act")
    if not act and not with_catalog:
        yield None
        return
    try:
        aws, provider = Aws(options.region), None
    except StowageError as error:
        raise FatalError(str(error)) from error

    def current_catalog() -> Catalog:
        with view() as state:
            return state.catalog

    def refresh_catalog() -> None:
        previous = current_catalog()
        if (fetched := catalog.fetch_catalog(aws, previous)) != previous:
            publish([fetched])

    def types() -> dict[str, InstanceType]:
        return {kind.name: kind for kind in current_catalog().types}

    chores: dict[Callable[[], None], float] = {refresh_catalog: 3600} if with_catalog else {}
    if act:
        provider = Ec2Provider(aws, client, options, from_dict, types)
        upkeep = Upkeep(provider, aws, client, options, view, publish)
        upkeep.watch_for_karpenter()  # before anything is touched
        chores |= {
            upkeep.watch_for_karpenter: 5,
            upkeep.follow_classes: 5,
            upkeep.report_shortages: 1,
            upkeep.survey: 60,
            Registrar(aws, client, options, view).register_nodes: 0.2,
            provider.templates.delete_old: 1800,
        }
        if options.interruption_queue:
            chores[upkeep.read_queue] = 0.05
        else:
            log.warning("without --interruption-queue, spot instances are taken back with no drain")

    stop = threading.Event()
    for chore, seconds in chores.items():
        # Daemons, since a long poll cannot be interrupted. What one learns after the end, it can no longer publish.
        threading.Thread(target=_repeat, args=(chore, seconds, stop), name=f"ec2-{chore.__name__}", daemon=True).start()
    try:
        yield provider
    finally:
        stop.set()


def _repeat(chore: Callable[[], None], seconds: float, stop: threading.Event) -> None:
    failures = 0
    while not stop.is_set():
        try:
            chore()
            failures = 0
        except Exception as error:
            failures += 1
            if not stop.is_set():
                log.error(
                    "a chore failed",
                    chore=chore.__name__,
                    cause=str(error),
                    exc_info=not isinstance(error, StowageError),
                )
        # After a failure a frequent chore slows down to 5 s, and a rare one is tried again within a minute.
        stop.wait(min(2 ** min(failures - 1, 6), max(5, min(seconds, _MOST_RETRY_SECONDS))) if failures else seconds)
