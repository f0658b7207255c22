"""The actuator's role: ticks the state machines over the fold, and writes what they report under the fence."""

import time
from contextlib import ExitStack

from pipeline.model.outcomes import ENDED, Evicted, Progress
from pipeline.providers.ec2.options import Ec2Options
from pipeline.providers.simulated import RealMachinesError
from pipeline.services import clock, metrics
from pipeline.services.acting import acting
from pipeline.services.leadership import Term
from pipeline.services.runtime import FatalError
from pipeline.watcher.client import KubeClient

_BUSY_SECONDS = 0.05
_IDLE_SECONDS = 0.5
_REST_FACTOR = 2


def actuate(term: Term, client: KubeClient, ec2: Ec2Options) -> None:
    config = term.runtime.config
    may_act = config.settings.mode == "act"
    term.await_fold(term.announce())
    with ExitStack() as stack:
        provider = None
        if config.settings.provider == "ec2":
            from pipeline.services.ec2 import ec2_provider

            provider = stack.enter_context(
                ec2_provider(ec2, client, term.view, term.commit, act=may_act, with_catalog=config.catalog is None)
            )
        if not may_act:
            term.ended.wait()
            return
        try:
            actuator = stack.enter_context(acting(client, config.settings.provider, provider))
        except RealMachinesError as error:
            raise FatalError(str(error)) from error
        while True:
            with term.view() as state:
                began = time.monotonic()
                events = actuator.tick(state, clock.now())
                changes, is_busy = state.changes, bool(state.ledger.flights)
            # A tick holds the fold still, so rounds in this process get at least twice as long between ticks.
            rested_at = time.monotonic() + min(_IDLE_SECONDS, _REST_FACTOR * (time.monotonic() - began))
            if events:
                term.commit(events)
                metrics.EVICTIONS.inc(sum(isinstance(event, Evicted) for event in events))
                for event in events:
                    if isinstance(event, Progress) and event.phase in ENDED:
                        metrics.DECISIONS_ENDED.labels(event.phase).inc()
            else:
                term.ended.wait(_BUSY_SECONDS)
                if not is_busy:
                    _await_change(term, changes)
            term.ended.wait(rested_at - time.monotonic())


def _await_change(term: Term, changes: int) -> None:
    term.wait_for(lambda: term.runtime.view.state.changes != changes, _IDLE_SECONDS)
