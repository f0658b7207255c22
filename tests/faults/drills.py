"""The faults, and the drill that strikes one in the middle of a repack.

A fault is a context manager: the service is away inside the block, and back when the block has ended.
"""

import time
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

from pipeline.model.base import SECOND
from pipeline.model.control import Settings
from tests.faults.repack import Repack
from tests.faults.site import MODES, ROLES
from tests.stack import wait_until

STALE_SECONDS = Settings().stale_after / SECOND


class Fault(NamedTuple):
    strike: Callable
    modes: tuple[str, ...] = ("streaming",)
    keeps_log: bool = True
    keeps_api: bool = True
    halts: bool = False  # nothing may be disrupted while it lasts


@contextmanager
def _down(server, clean=False):
    server.stop() if clean else server.kill()
    try:
        yield
    finally:
        server.start()


@contextmanager
def _frozen_past_its_lease(site, role):
    """In streaming a standby takes the lease and works, and then the frozen process wakes with its old plans."""
    (frozen,), epoch = site.running(role), site.epoch(role)
    frozen.freeze()
    try:
        if site.kafka:
            site.add(role)
            wait_until(lambda: site.epoch(role) > epoch, f"a standby {role} to take the lease")
        else:
            ((expires,),) = site.sql("SELECT max(expires) FROM leases")
            wait_until(lambda: time.time() * SECOND > expires + SECOND, "the leases to run out")
        yield
    finally:
        frozen.thaw()


@contextmanager
def _view_stale(site):
    with site.without("watcher"):
        time.sleep(STALE_SECONDS + 1)
        yield


@contextmanager
def _retention_passes(site, *roles):
    with site.without(*roles):
        yield
        if site.kafka:
            from kafka import TopicPartition

            with site.kafka.admin() as admin:
                ends = {TopicPartition("stowage-events", partition): -1 for partition, _ in site.records()}
                admin.delete_records(ends)
        else:
            site.sql("DELETE FROM log_records")
            site.sql("UPDATE log_partitions SET first_offset = next_offset")


@contextmanager
def _postgres_lost(site):
    site.postgres.drop_database(site.database_url)
    yield
    site.postgres.create_database(site.database_url.rpartition("/")[2])


@contextmanager
def _volume_lost(site):
    with site.without(*ROLES):
        for file in site.folder.glob("state.db*"):
            file.unlink()
        yield


FAULTS = {
    "kill-all": Fault(lambda site: site.without(*ROLES), MODES),
    **{f"kill-{role}": Fault(lambda site, role=role: site.without(role)) for role in ROLES},
    "stale-view": Fault(_view_stale, halts=True),
    "restart-kafka": Fault(lambda site: _down(site.kafka, clean=True)),
    "kill-kafka": Fault(lambda site: _down(site.kafka)),
    "kill-postgres": Fault(lambda site: _down(site.postgres)),
    "kill-api-server": Fault(lambda site: _down(site.plane.api_server), MODES, keeps_api=False),
    "freeze-arbiter": Fault(lambda site: _frozen_past_its_lease(site, "arbiter")),
    "freeze-actuator": Fault(lambda site: _frozen_past_its_lease(site, "actuator"), MODES),
    "retention-processor": Fault(lambda site: _retention_passes(site, "processor"), keeps_log=False),
    "retention-all": Fault(lambda site: _retention_passes(site, *ROLES), MODES, keeps_log=False),
    "lose-postgres": Fault(_postgres_lost),
    "lose-volume": Fault(_volume_lost, ("embedded",), keeps_log=False),
}


def drill(site, name, hold_at="draining", outage_seconds=3.0):
    """Returns the seconds from the service's return until work had resumed. Raises if a guarantee was broken."""
    fault, before = FAULTS[name], set(site.processes)
    # Only the log remembers which workloads were moved lately.
    with Repack(site.cluster, f"{name}-{hold_at}", may_move_twice=not fault.keeps_log) as repack:
        repack.begin(hold_at)
        acknowledged = site.records()
        if not fault.keeps_api:
            repack.pin_a_pod()
        with fault.strike(site):
            if fault.keeps_api:
                repack.pin_a_pod()
            disrupted = len(repack.evictions), len(repack.removals)
            repack.let_go()
            time.sleep(outage_seconds)
            if fault.halts:
                assert (len(repack.evictions), len(repack.removals)) == disrupted, "it acted on a stale view"
        seconds = repack.seconds_to_resume()
        repack.finish()
        site.wait_until_the_database_equals_the_cluster()
        if fault.keeps_log:
            assert acknowledged.items() <= site.records().items(), "records that were in the log are gone"
        for standby in set(site.processes) - before:
            site.remove(standby)
        return seconds
