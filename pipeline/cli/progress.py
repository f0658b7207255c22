"""Progress on stderr. Work that is quick says nothing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

PATIENCE_SECONDS = 2.0


@contextmanager
def if_slow(message: str) -> Iterator[None]:
    timer = threading.Timer(PATIENCE_SECONDS, click.echo, [message], {"err": True})
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def compile_kernels() -> None:
    from pipeline.planning.rounds import warm_up

    with if_slow("Loading the planner. The first run compiles it, which can take a minute..."):
        warm_up()


def round_reporter() -> Callable[[int], None]:
    last = time.monotonic()

    def report(number: int) -> None:
        nonlocal last
        if time.monotonic() - last >= PATIENCE_SECONDS:
            last = time.monotonic()
            click.echo(f"Planning round {number}...", err=True)

    return report
