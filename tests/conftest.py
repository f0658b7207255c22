"""Fixtures for the real servers. Each starts once, and a test gets it empty."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.stack import ControlPlane, Kafka, Kubelets, Postgres, Stowage, Unavailable, isolate

# The same cases on every run, and no verdict that depends on how busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _no_real_cluster_or_cloud():
    isolate()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())


def _skip_if_unavailable():
    try:
        return (yield)
    except Unavailable as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(postgres):
    url = postgres.start().create_database()
    yield url
    postgres.start().drop_database(url)


@pytest.fixture(scope="session")
def kafka():
    with Kafka() as server:
        yield server


@pytest.fixture
def kafka_address(kafka):
    kafka.start().wipe()
    return kafka.address


@pytest.fixture(scope="session")
def control_plane():
    with ControlPlane() as plane:
        yield plane


def _empty_cluster(plane, monkeypatch, scheduler, controllers):
    plane.etcd.start()
    plane.api_server.start()
    plane.wipe()
    plane.run(scheduler, controllers)
    plane.wipe()  # a controller may have made something while it was ended
    monkeypatch.setenv("KUBECONFIG", str(plane.cluster.kubeconfig))
    return plane.cluster


@pytest.fixture
def cluster(control_plane, monkeypatch):
    """An API server alone: objects stay as the test wrote them."""
    return _empty_cluster(control_plane, monkeypatch, scheduler=False, controllers=False)


@pytest.fixture
def scheduled_cluster(control_plane, monkeypatch):
    return _empty_cluster(control_plane, monkeypatch, scheduler=True, controllers=False)


@pytest.fixture
def live_cluster(control_plane, monkeypatch):
    """With the scheduler, the workload controllers and the kubelets' stand-in."""
    cluster = _empty_cluster(control_plane, monkeypatch, scheduler=True, controllers=True)
    with Kubelets(cluster) as cluster.kubelets:
        yield cluster


@pytest.fixture
def stowage():
    """Starts `stowage` commands, and kills them after the test. pytest shows their logs if it failed."""
    started = []

    def start(*arguments, env=None):
        started.append(Stowage(*arguments, env=env))
        return started[-1]

    start.started = started
    yield start
    for process in started:
        process.kill()
        print(f"--- stowage {' '.join(map(str, process.command[1:]))}\n{process.log_text()[-8000:]}")
        process.close()
