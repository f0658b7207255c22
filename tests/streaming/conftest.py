import secrets

import pytest

from pipeline.log.embedded import EmbeddedLog
from pipeline.log.kafka import KafkaLog
from pipeline.log.settings import KafkaSettings
from pipeline.store.database import Database
from pipeline.store.schema import migrate


@pytest.fixture(params=["sqlite", "postgres"])
def any_url(request, tmp_path):
    return f"sqlite:///{tmp_path}/state.db" if request.param == "sqlite" else request.getfixturevalue("database_url")


@pytest.fixture
def database(any_url):
    with Database(any_url, create=True) as database:
        migrate(database)
        yield database


@pytest.fixture
def sqlite(tmp_path):
    with Database(f"sqlite:///{tmp_path}/embedded.db", create=True) as database:
        migrate(database)
        yield database


@pytest.fixture
def embedded(sqlite):
    return EmbeddedLog(sqlite, create=True, partitions=2)


@pytest.fixture
def kafka_settings(kafka):
    return KafkaSettings(kafka.start().address, prefix=f"t{secrets.token_hex(4)}", partitions=2)


@pytest.fixture
def kafka_log(kafka_settings):
    log = KafkaLog(kafka_settings, create=True)
    yield log
    log.close()


@pytest.fixture(params=["embedded", "kafka_log"])
def log(request):
    """Two partitions, on each transport."""
    return request.getfixturevalue(request.param)
