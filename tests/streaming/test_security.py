"""TLS and SASL on real servers, through both Kafka clients."""

import threading
from contextlib import closing

import pytest

from pipeline.log.base import scan
from pipeline.log.kafka import KafkaLog
from pipeline.log.settings import KafkaSettings
from pipeline.processors.group import Member
from tests.stack import Kafka, Postgres, run_stowage, wait_until
from tests.streaming.records import pod, record


@pytest.fixture(scope="module")
def secure():
    with Kafka(secure=True) as server:
        yield server


@pytest.mark.parametrize(
    ("listener", "tls", "mechanism"),
    [
        ("ssl_address", True, ""),
        ("sasl_ssl_address", True, "SCRAM-SHA-512"),
        ("sasl_ssl_address", True, "PLAIN"),
        ("sasl_address", False, "SCRAM-SHA-256"),
    ],
)
def test_the_log_and_the_group_work_over(secure, listener, tls, mechanism):
    user = {"mechanism": mechanism, "username": secure.username, "password": secure.password} if mechanism else {}
    authority = str(secure.ca_file) if tls else None
    settings = KafkaSettings(getattr(secure, listener), f"t{mechanism}", partitions=1, ca_file=authority, **user)
    with closing(KafkaLog(settings, create=True)) as log:
        log.append([(0, record(pod(f"p{n}"))) for n in range(3)])
        stored = list(scan(log, [1]))
    taken, stop = [], threading.Event()
    member = Member(settings, own=lambda _: None, resume_at=lambda: [1], take=lambda *each: taken.append(each))
    thread = threading.Thread(target=member.run, args=(stop,))
    thread.start()
    try:
        wait_until(lambda: len(taken) >= 2 or not thread.is_alive())
    finally:
        stop.set()
        thread.join()
    assert (len(stored), taken) == (2, stored)


def test_kafka_refuses_a_wrong_password_and_we_an_unknown_authority(secure, database_url):
    def complaint(*flags):
        command = ["run", "--roles", "processor", "--database", database_url, "--kafka", secure.sasl_ssl_address]
        result = run_stowage(*command, "--kafka-username=stowage", *flags, env={"STOWAGE_KAFKA_PASSWORD": "hunter2"})
        assert result.returncode == 1 and "hunter2" not in result.stderr and "Traceback" not in result.stderr
        return result.stderr.splitlines()[-1]

    assert "authentication failed" in complaint("--kafka-ca-file", secure.ca_file).lower()
    assert "certificate verify failed" in complaint("--kafka-tls")


def test_postgres_over_tls():
    with Postgres(tls=True, password="hunter2") as server:
        url = server.url().partition("?")[0]
        verified = f"{url}?sslmode=verify-full&sslrootcert={server.ca_file}"
        attempts = [verified, f"{url}?sslmode=disable", verified.replace("hunter2", "hunter3")]
        results = [run_stowage("migrate", env={"STOWAGE_DATABASE": attempt}) for attempt in attempts]
    assert [result.returncode for result in results] == [0, 1, 1]
    assert "password authentication failed" in results[2].stderr
    assert not any("hunter" in result.stdout + result.stderr for result in results)
