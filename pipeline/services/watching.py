"""The watcher's role: publishes what differs between the cluster and the fold."""

import threading

import structlog

from pipeline.cluster.state import State
from pipeline.model.base import SECOND, StowageError
from pipeline.model.events import Event
from pipeline.services.leadership import Term
from pipeline.watcher.client import KubeClient
from pipeline.watcher.live import Watcher
from pipeline.watcher.prices import fetch_karpenter_catalog

logger = structlog.get_logger()

_SYNC_SECONDS = 5
_PRICES_SECONDS = 3600
_PRICES_RETRY_SECONDS = 30


def watch(term: Term, client: KubeClient) -> None:
    runtime = term.runtime
    term.await_fold(term.announce())
    with term.view() as state:
        known, was_damaged = state.objects(), _is_damaged(state)

    def publish(events: list[Event]) -> None:
        term.append(events)

    interval = min(_SYNC_SECONDS, runtime.config.settings.stale_after / SECOND / 4)
    watcher = Watcher(client, publish, known=known, sync_interval=interval)
    del known
    if was_damaged:
        logger.warning("records were lost, so the whole cluster is published again")
    if runtime.config.settings.provider == "karpenter" and runtime.config.catalog is None:
        threading.Thread(target=_follow_prices, args=(term, client), name="prices", daemon=True).start()
    runtime.watch_problems = watcher.problems
    try:
        watcher.run(term.ended, after_loss=was_damaged)
    finally:
        runtime.watch_problems = dict


def _is_damaged(state: State) -> bool:
    return any(partition.damaged for partition in state.memory.partitions)


def _follow_prices(term: Term, client: KubeClient) -> None:
    pause = 0
    while not term.ended.wait(pause):
        try:
            catalog = fetch_karpenter_catalog(client)
            with term.view() as state:
                is_new = catalog != state.catalog
            if is_new:
                term.append([catalog])
            pause = _PRICES_SECONDS
        except StowageError as error:
            logger.warning("no prices could be had from Karpenter; --catalog gives them too", error=str(error))
            pause = min(max(2 * pause, _PRICES_RETRY_SECONDS), _PRICES_SECONDS // 6)
