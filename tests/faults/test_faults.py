"""A sample of the drills. benchmarks/faults.py runs them all."""

import pytest

from tests.faults.drills import drill
from tests.faults.repack import CATALOG, Repack
from tests.faults.site import Site
from tests.stack.manifests import node_class


def run_drill(site, fault, hold_at):
    site.cluster.create(node_class())
    with site:
        try:
            drill(site, fault, hold_at, outage_seconds=1)
        finally:
            print(site.logs())


def test_embedded_loses_its_volume_while_launching(live_cluster, control_plane):
    run_drill(Site(control_plane, CATALOG), "lose-volume", "launching")


def test_an_actuator_wakes_after_a_standby_took_over(live_cluster, control_plane, kafka, kafka_address, postgres):
    run_drill(Site(control_plane, CATALOG, kafka, postgres, flags=["--lease=5s"]), "freeze-actuator", "draining")


def test_the_judge_notices_a_node_that_is_deleted_under_its_pod(live_cluster):
    with Repack(live_cluster) as repack:
        live_cluster.delete("Node", "repack-0")
        with pytest.raises(AssertionError, match="without an eviction"):
            repack.finish()
