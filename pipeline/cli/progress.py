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


@contextmanager
def while_slow(describe: Callable[[], str]) -> Iterator[None]:
    """Says how far the work has come every few seconds, if it has come further."""

    def report() -> None:
        said = describe()
        while not done.wait(PATIENCE_SECONDS):
            if said != (said := describe()):
                click.echo(said, err=True)

    done = threading.Event()
    (thread := threading.Thread(target=report, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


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
