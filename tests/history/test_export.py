"""Export files: what they hold, and what happens when they are damaged."""

import re
import struct
import zlib
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.log import export
from pipeline.log.embedded import EmbeddedLog
from pipeline.log.kafka import KafkaLog
from pipeline.log.settings import KafkaSettings
from pipeline.model.base import StowageError
from pipeline.model.nodes import Node
from pipeline.services.replay import Replay
from pipeline.store.database import Database
from pipeline.watcher.files import read_paths
from tests.history.manual import all_views
from tests.history.night import night
from tests.history.script import at, stowage


def folded(path):
    with path.open("rb") as file:
        replay = Replay.of_file(file, "it")
        list(replay.fold())
    replay.require_whole()
    return replay


@pytest.fixture(params=["embedded", "kafka"])
def source(request, tmp_path):
    if request.param == "embedded":
        return "--database", night().embed(f"sqlite:///{tmp_path}/live.db")
    address = request.getfixturevalue("kafka_address")
    with closing(KafkaLog(KafkaSettings(address, partitions=3), create=True)) as log:
        night().fill(log)
    return "--kafka", address


def test_an_export_replays_by_itself(source, tmp_path, night_on_sqlite):
    whole, part = tmp_path / "whole.log", tmp_path / "part.log"
    stowage("log", "export", whole, *source)
    stowage("replay", whole, "--rebuild", url := f"sqlite:///{tmp_path}/again.db")
    assert all_views(url) == all_views(night_on_sqlite)

    stowage("log", "export", part, "--since", "2026-03-02T04:00", *source)
    assert at("03:00") < folded(part).tally.first < at("04:00")
    assert folded(part).state.digest() == night().state.digest()

    stowage("log", "export", part, "--since", "2026-03-02T04:00", "--until", "2026-03-02T05:30", *source)
    assert sorted(folded(part).state.all(Node)) == ["node-b", "node-d", "node-e", "node-f", "node-g"]


def test_an_export_after_the_start_has_expired(tmp_path):
    url = night().embed(f"sqlite:///{tmp_path}/live.db")
    with Database(url) as database:
        log = EmbeddedLog(database)
        log.trim(log.checkpoints()[2])
    stowage("log", "export", tmp_path / "late.log", "--database", url)
    assert folded(tmp_path / "late.log").state.digest() == night().state.digest()
    assert "before the log" in stowage("replay", "--at", "2026-03-02T03:00", "--database", url, status=1).stderr


def test_an_export_replaces_only_an_export_and_only_when_whole(tmp_path):
    url = night().embed(f"sqlite:///{tmp_path}/live.db")
    assert "left as it is" in stowage("log", "export", tmp_path / "live.db", "--database", url, status=1).stderr
    stowage("log", "export", path := tmp_path / "night.log", "--database", url)
    before = path.read_bytes()
    stowage("log", "export", path, "--until", "2020-01-01", "--database", url, status=1)
    assert path.read_bytes() == before
    assert not list(tmp_path.glob(".*"))
    assert (
        "62 rounds"
        in stowage("replay", "-", input=stowage("log", "export", "-", "--database", url).stdout_bytes).stdout
    )


def test_the_cluster_as_it_was(night_log, tmp_path):
    for clock, nodes in (("02:30", "abcdef"), ("05:30", "bdefg")):
        (path := tmp_path / "then.json").write_bytes(
            stowage("replay", night_log, "--at", f"2026-03-02T{clock}").stdout_bytes
        )
        assert "".join(one.key[-1] for one in read_paths([path]) if isinstance(one, Node)) == nodes
    assert stowage("replay", night_log, "--at", "2026-03-01", status=1).stdout == ""


def test_rebuilding_refuses_a_database_in_use(night_log, night_url):
    assert "takes an empty one" in stowage("replay", night_log, "--rebuild", night_url, status=1).stderr


def test_what_is_whole_is_read_before_the_damage_is_reported(night_log, tmp_path):
    data = night_log.read_bytes()
    (cut := tmp_path / "cut.log").write_bytes(data[:-200])
    result = stowage("replay", cut, status=1)
    place, records = re.search(r"at byte ([\d,]+), after (\d+) whole records: it is cut short", result.stderr).groups()
    assert 0 < int(place.replace(",", "")) < len(data) - 200
    assert int(records) == 256
    assert "2 decisions" in result.stdout
    stowage("replay", cut, "--at", "2026-03-02T02:30")
    assert stowage("replay", cut, "--at", "2026-03-02T07:00", status=1).stdout == ""


@settings(max_examples=150)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_no_cut_or_changed_byte_goes_unnoticed(night_log, where, flip):
    data = bytearray(night_log.read_bytes())
    place = int(where * len(data))
    data[place] ^= flip
    (path := night_log.with_name("damaged.log")).write_bytes(data if flip else data[:place])
    with pytest.raises(StowageError):
        folded(path)


def block(data):
    return struct.pack(">II", len(packed := zlib.compress(data, 1)), zlib.crc32(packed)) + packed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "not written by"),
        (lambda: b'{"kind": "List"}', "not written by"),
        (lambda: export.MAGIC % 2, "has format 2; this release reads 1"),
        (lambda: export.MAGIC % 1 + struct.pack(">II", 2**32 - 1, 0), "larger than 64 MiB"),
        (lambda: export.MAGIC % 1 + block(bytes(65 << 20)), "larger than 64 MiB"),
        (lambda: export.MAGIC % 1 + block(export.encode(export.Header(0, 1 << 40))), "more than 1024 MiB"),
    ],
)
def test_another_file_is_refused_by_name(content, message):
    assert message in stowage("replay", "-", input=content(), status=1).stderr


def test_two_files_run_together_are_noticed(night_log):
    assert "follows its end" in stowage("replay", "-", input=night_log.read_bytes() * 2, status=1).stderr
