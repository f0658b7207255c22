import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

import pipeline.store.history.tables  # noqa: F401  (it adds to the metadata)
from pipeline.log import embedded
from pipeline.model.base import HOUR, StowageError
from pipeline.model.events import WATCHED_KINDS, Gone, Listing, encode
from pipeline.model.nodes import Node
from pipeline.model.pools import NodePool
from pipeline.store import tables
from pipeline.store.database import Database
from pipeline.store.leases import Lease
from pipeline.store.materializer import Materializer
from pipeline.store.positions import Position
from pipeline.store.schema import migrate
from tests.stack import free_port, run_stowage, wait_until
from tests.streaming.records import pod, record


def rows(database, sql):
    with database.connect() as connection:
        return sorted(map(tuple, connection.exec_driver_sql(sql)))


def at(offset, *events, part=0, **details):
    return part, offset, encode(record(*events, **details))


def materializer(database, refill=None, identity="log"):
    return Materializer(database, identity, 2, refill)


def test_the_models_and_the_migrations_agree(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), [tables.metadata, embedded.metadata]) == []


def test_processes_that_start_together_migrate_once(any_url):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: run_stowage("migrate", "--database", any_url), range(3)))
    assert [result.stderr for result in results] == [""] * 3
    assert sorted("already" in result.stdout for result in results) == [False, True, True]


def test_a_database_from_a_newer_release_is_left_alone(database):
    with database.begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StowageError, match="newer release"):
        migrate(database)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=hunter2",
        "postgresql://me:x@hunter2@127.0.0.1:{port}/db",
        "postgresql://me:hunter2@127.0.0.1:port/db",
        "mysql://me:hunter2@127.0.0.1:{port}/db",
        "me:hunter2",
    ],
)
def test_no_error_shows_the_password(url):
    with pytest.raises(StowageError) as raised, Database(url.format(port=free_port())) as database:
        migrate(database)
    assert "hunter2" not in str(raised.value)


def test_reading_makes_no_file_and_a_foreign_file_is_named(tmp_path):
    with pytest.raises(StowageError, match="there is no database"):
        Database(f"sqlite:///{tmp_path}/typo.db")
    (notes := tmp_path / "notes.txt").write_text("not a database at all\n" * 100)
    with pytest.raises(StowageError, match=r"notes\.txt: file is not a database"):
        migrate(Database(f"sqlite:///{notes}"))
    assert notes.read_text() == "not a database at all\n" * 100


def test_a_lease_has_one_holder_and_each_has_a_higher_epoch(database):
    first, second = Lease(database, "arbiter", "first", HOUR), Lease(database, "arbiter", "second", 1)
    assert (first.acquire(0), second.acquire(0), first.is_held()) == (True, False, True)
    first.release()
    assert second.acquire(0) and second.epoch > first.epoch
    assert not first.renew()
    wait_until(lambda: first.acquire(0), "the second's lease to run out")
    assert first.epoch > second.epoch
    assert (second.renew(), second.is_held()) == (False, False)


def test_an_epoch_rises_above_the_log_when_the_database_has_forgotten(database):
    lease = Lease(database, "arbiter", "one", HOUR)
    assert lease.acquire(above=10**12) and lease.epoch == 10**12 + 1


def test_resources_follow_the_events(database):
    writer, node = materializer(database), Node("a", labels={"karpenter.sh/nodepool": "p"}, allocatable={"cpu": 4000})
    writer.write([at(0, pod("1"), pod("2"), node, NodePool("p", weight=7), NodePool("q")), at(0, pod("3\0"), part=1)])
    writer.write([at(1, Gone("Pod", "shop/1"), pod("2", node="b"), Gone("NodePool", "q")), at(2, pod("4"))])
    writer.write([at(3, Gone("Pod", "shop/4"), pod("4", node="c")), at(1, Gone("Pod", "shop/3\0"), part=1)])
    assert rows(database, "SELECT name, node, cpu FROM current_pods") == [("2", "b", 250), ("4", "c", 250)]
    assert rows(database, "SELECT key, pool, cpu FROM current_nodes") == [("a", "p", 4000)]
    [(key, body)] = rows(database, "SELECT key, body FROM current_objects")
    assert (key, json.loads(body)["weight"], writer.offsets()) == ("p", 7, [4, 2])


def test_neither_a_former_owner_nor_a_superseded_watcher_can_undo_a_change(database):
    old_batch = [at(0, pod("1", node="old"))]
    materializer(database).write([*old_batch, at(1, pod("1", node="new"), epoch=2)])
    materializer(database).write(old_batch)
    materializer(database).write([at(2, pod("1", node="stale"), epoch=1)])
    assert rows(database, "SELECT node FROM current_pods") == [("new",)]


def test_rows_and_offset_fail_together(database):
    with database.begin() as connection:
        connection.exec_driver_sql("ALTER TABLE current_nodes RENAME TO out_of_reach")
        connection.execute(sa.insert(tables.positions).values(("materializer", 0, "log", 0, "{}")))
    with pytest.raises(StowageError):
        materializer(database).write([at(0, pod("1"), Node("a"))])
    assert (rows(database, "SELECT key FROM current_pods"), materializer(database).offsets()) == ([], [0, 0])


def test_a_record_that_cannot_be_decoded_is_set_aside(database):
    materializer(database).write([(0, 0, b"\xc1junk"), at(1, pod("1"))])
    assert rows(database, "SELECT part, record_offset, data FROM set_aside") == [(0, 0, b"\xc1junk")]
    assert rows(database, "SELECT name FROM current_pods") == [("1",)]


def test_a_hole_is_filled_from_the_fold(database):
    writer = materializer(database, lambda part, offset: (Position(offset + 1, {}), [pod("folded")]))
    writer.write([at(0, pod("deleted-in-the-hole")), at(0, pod("elsewhere"), part=1)])
    writer.write([at(5, pod("covered-by-the-fold")), at(6, pod("later"))])
    assert rows(database, "SELECT name FROM current_pods") == [("elsewhere",), ("folded",), ("later",)]
    assert writer.offsets() == [7, 1]


def test_a_full_relist_removes_what_only_the_lost_records_knew_of(database):
    writer = materializer(database, lambda part, offset: (Position(offset, {}), [pod("folded")]))
    writer.write([at(0, pod("written-and-then-lost")), at(1, Listing(("Pod",)))])
    assert rows(database, "SELECT name FROM current_pods") == [("written-and-then-lost",)]
    writer.write([at(2, Listing(WATCHED_KINDS)), at(3, pod("later"))])
    assert rows(database, "SELECT name FROM current_pods") == [("folded",), ("later",)]


def test_the_offsets_of_another_log_count_for_nothing(database):
    materializer(database).write([at(0, pod("old")), at(1)])
    fresh = materializer(database, identity="another")
    assert fresh.offsets() == [0, 0]
    fresh.write([at(0, pod("new"))])
    assert rows(database, "SELECT name FROM current_pods") == [("new",)]
