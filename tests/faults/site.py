"""Stowage acting on a cluster, embedded or streaming, with what Kubernetes would do around it."""

import contextlib

import sqlalchemy

from pipeline.log.base import scan
from pipeline.log.settings import KafkaSettings
from pipeline.services.transport import open_log
from tests.stack import ControlPlane, Kafka, Kubelets, Postgres, Stowage, wait_until
from tests.stack.manifests import node_class
from tests.stack.server import Repeating, scratch_folder

MODES = ("embedded", "streaming")
ROLES = ("watcher", "processor", "arbiter", "actuator")


class Site(Repeating):
    """Starts a process for each role, or one for all. A process that exits by itself is counted and started again."""

    interval = 1

    def __init__(self, plane, catalog, kafka=None, postgres=None, flags=(), processors=1):
        self.plane, self.cluster, self.kafka, self.postgres = plane, plane.cluster, kafka, postgres
        self.folder = scratch_folder("site")
        self.database_url = postgres.create_database() if kafka else f"sqlite:///{self.folder}/state.db"
        (self.folder / "catalog.csv").write_text(catalog)
        self.storage_flags = ["--database", self.database_url, *(["--kafka", kafka.address] if kafka else [])]
        self._flags = ["--act", "--provider", "simulated", "--catalog", self.folder / "catalog.csv", *flags]
        self._roles = [*ROLES, *["processor"] * (processors - 1)] if kafka else [",".join(ROLES)]
        self.processes = {}  # each with its roles
        self.exits = 0
        self._held_down = set()

    def __enter__(self):
        for roles in self._roles:
            self.add(roles)
        return super().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        for process in self.processes:
            process.kill()

    def add(self, roles):
        environment = {"KUBECONFIG": self.cluster.kubeconfig}
        process = Stowage("run", "--roles", roles, *self._flags, *self.storage_flags, env=environment)
        self.processes[process] = roles
        return process

    def remove(self, process):
        del self.processes[process]
        process.kill()

    def running(self, *roles):
        return [process for process, own in self.processes.items() if any(role in own for role in roles)]

    @contextlib.contextmanager
    def without(self, *roles):
        """`kill -9`, and no new start until the block ends."""
        self._held_down = set(self.running(*roles))
        for process in self._held_down:
            process.kill()
        try:
            yield
        finally:
            for process in self._held_down:
                process.start()
            self._held_down = set()

    def sql(self, statement):
        engine = sqlalchemy.create_engine(self.database_url, poolclass=sqlalchemy.NullPool)
        with engine.begin() as connection:
            result = connection.execute(sqlalchemy.text(statement))
            return result.all() if result.returns_rows else []

    def epoch(self, role):
        return self.sql(f"SELECT max(epoch) FROM leases WHERE role = '{role}'")[0][0]

    def records(self):
        """All that the log holds, by partition and offset."""
        with open_log(self.database_url, self.kafka and KafkaSettings(self.kafka.address)) as log:
            return {(each.partition, each.offset): each.data for each in scan(log, log.bounds().starts)}

    def wait_until_the_database_equals_the_cluster(self, timeout=60):
        def are_equal():
            pods = {(pod["metadata"]["uid"], pod["spec"].get("nodeName", "")) for pod in self.cluster.list("Pod")}
            nodes = {(node["metadata"]["uid"], node["metadata"]["name"]) for node in self.cluster.list("Node")}
            stored = self.sql("SELECT uid, node FROM current_pods UNION ALL SELECT uid, key FROM current_nodes")
            return pods | nodes == set(map(tuple, stored))

        wait_until(are_equal, "the database to equal the API server", timeout, interval=0.5)

    def logs(self, characters=6000):
        return "\n".join(f"--- {roles}\n{each.log_text()[-characters:]}" for each, roles in self.processes.items())

    def step(self):
        for process in list(self.processes):
            if not process.running and process not in self._held_down and process in self.processes:
                self.exits += 1
                process.start()


@contextlib.contextmanager
def own_servers(mode, manifests=()):
    """A control plane, and for streaming Kafka and Postgres, outside pytest. Yields the keywords that Site takes."""
    with contextlib.ExitStack() as stack:
        servers = {"plane": (plane := stack.enter_context(ControlPlane()))}
        if mode == "streaming":
            servers |= {"kafka": stack.enter_context(Kafka()), "postgres": stack.enter_context(Postgres(fsync=True))}
        plane.cluster.create(node_class())
        if manifests:
            plane.preload(manifests)
        plane.run(scheduler=True, controllers=True)
        plane.cluster.kubelets = stack.enter_context(Kubelets(plane.cluster))
        yield servers
