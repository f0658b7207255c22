"""`kill -9` on either side of each call that changes the cluster, in one repack of the whole product."""

import os
import signal
import subprocess
import sys

from tests.actuator import dying
from tests.faults.repack import CATALOG, REPLICAS, Repack
from tests.stack import wait_until
from tests.stack.manifests import node_class


def test_a_repack_survives_a_kill_at_each_step(live_cluster, tmp_path):
    (catalog := tmp_path / "catalog.csv").write_text(CATALOG)
    (deaths := tmp_path / "deaths").mkdir()
    command = [sys.executable, dying.__file__, "run", "--act", "--provider=simulated", "--lease=3s"]
    command += [f"--catalog={catalog}", f"--database=sqlite:///{tmp_path}/state.db"]

    def start():
        return subprocess.Popen(command, env=os.environ | {"DEATHS": str(deaths)})

    live_cluster.create(node_class())
    with Repack(live_cluster) as repack:
        repack.begin()
        process = start()
        try:
            while len(list(deaths.iterdir())) < len(dying.STEPS):
                wait_until(process.poll, f"a step after {[each.name for each in deaths.iterdir()]}", timeout=180)
                assert process.returncode == -signal.SIGKILL
                process = start()
            repack.finish()
        finally:
            process.kill()
            process.wait()
    assert len(repack.launches) == len(repack.removals) == len(repack.evictions) == REPLICAS
