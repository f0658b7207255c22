"""What each released format wrote still opens, whole."""

import gzip
import json
from pathlib import Path

import pytest

from pipeline.model.events import FORMAT_VERSION
from pipeline.services.replay import Replay
from pipeline.services.transport import open_log
from pipeline.store.database import Database
from pipeline.store.history.recorder import Recorder
from pipeline.watcher.files import read_paths
from tests.history.manual import all_views
from tests.history.script import stowage


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def samples(request):
    return Path(__file__).with_name(f"format-{request.param}")


def assert_holds_the_samples_rows(url, samples):
    """A later release may add columns."""
    expected = json.loads((samples / "views.json").read_text())
    for view, rows in all_views(url, expected).items():
        assert [{column: row[column] for column in expected[view][0]} for row in rows] == expected[view]


def objects_after(replay):
    list(replay.fold())
    replay.require_whole()
    assert replay.tally.lost == 0
    return {(type(one), one.key): one for one in replay.state.objects()}


def test_the_log_gives_the_same_history(samples, empty_url):
    stowage("replay", samples / "night.log", "--rebuild", empty_url)
    assert_holds_the_samples_rows(empty_url, samples)


def test_the_snapshot_holds_the_logs_objects(samples):
    with (samples / "night.log").open("rb") as file:
        objects = objects_after(Replay.of_file(file, "the sample"))
    assert {(type(one), one.key): one for one in read_paths([samples / "snapshot.json"])} == objects
    assert len(objects) > 15


def test_the_database_opens_with_its_history_log_and_checkpoints(samples, tmp_path):
    (path := tmp_path / "stowage.db").write_bytes(gzip.decompress((samples / "stowage.db.gz").read_bytes()))
    stowage("migrate", "--database", url := f"sqlite:///{path}")
    assert_holds_the_samples_rows(url, samples)
    stowage("report", "--database", url)
    with Database(url) as database, open_log(database, None) as log, database.connect() as connection:
        objects = objects_after(whole := Replay.of_log(log))
        Recorder(whole.state, connection)
        marks = log.checkpoints()
        assert len(marks) > 1
        for mark in marks:
            assert objects_after(Replay.of_log(log, mark.time + 1)) == objects
