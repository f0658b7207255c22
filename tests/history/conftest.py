import json

import pytest

from tests.history.night import night
from tests.history.script import stowage


@pytest.fixture(scope="package")
def night_log(tmp_path_factory):
    return night().export(tmp_path_factory.mktemp("night") / "night.log")


@pytest.fixture(scope="package")
def night_on_sqlite(night_log):
    url = f"sqlite:///{night_log.parent}/night.db"
    stowage("replay", night_log, "--rebuild", url)
    return url


@pytest.fixture(scope="package")
def night_on_postgres(night_log, postgres):
    url = postgres.start().create_database()
    stowage("replay", night_log, "--rebuild", url)
    return url


@pytest.fixture(params=["sqlite", "postgres"])
def night_url(request):
    """A database that holds the night's history, and that a test must not change."""
    return request.getfixturevalue(f"night_on_{request.param}")


@pytest.fixture(params=["sqlite", "postgres"])
def empty_url(request, tmp_path):
    return f"sqlite:///{tmp_path}/empty.db" if request.param == "sqlite" else request.getfixturevalue("database_url")


@pytest.fixture
def history_of(tmp_path):
    """Rebuilds a script's history, and gives a function from a query to its rows."""

    def rebuild(script):
        script.round()
        url = f"sqlite:///{tmp_path}/{len(script.stored)}.db"
        stowage("replay", script.export(tmp_path / "script.log"), "--rebuild", url)
        return lambda query: [
            tuple(row.values()) for row in json.loads(stowage("sql", query, "--database", url, "-o", "json").stdout)
        ]

    return rebuild
