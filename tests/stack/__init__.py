"""Real servers on loopback, for the tests, the benchmarks and `make dev`."""

from tests.stack.cluster import ApiError, Cluster, is_ready
from tests.stack.control_plane import ControlPlane
from tests.stack.install import Unavailable, binary
from tests.stack.kafka import Kafka
from tests.stack.kubelets import Kubelets
from tests.stack.postgres import Postgres
from tests.stack.server import Server, free_port, wait_until
from tests.stack.stowage import Stowage, isolate, run_stowage

__all__ = [
    "ApiError",
    "Cluster",
    "ControlPlane",
    "Kafka",
    "Kubelets",
    "Postgres",
    "Server",
    "Stowage",
    "Unavailable",
    "binary",
    "free_port",
    "is_ready",
    "isolate",
    "run_stowage",
    "wait_until",
]
