"""How fast a log replays, and how long the manual's queries take on a large history. Prints JSON.

python -m benchmarks.history [--nodes 5000] [--events 1000000] [--moves 1000000] [--databases sqlite postgres]
"""

import argparse
import json
import statistics
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import sqlalchemy as sa
from msgspec.structs import replace

from pipeline.cluster.state import State
from pipeline.log.base import Stored, pack
from pipeline.log.export import write_export
from pipeline.model.base import HOUR, SECOND
from pipeline.model.control import Settings
from pipeline.model.decisions import RoundClosed, RoundOpened
from pipeline.model.events import WATCHED_KINDS, Gone, Synced, encode
from pipeline.model.pods import Pod
from pipeline.simulation.generator import generate
from pipeline.store.database import Database
from pipeline.store.history import tables
from pipeline.store.history.readonly import run_query
from pipeline.store.schema import migrate
from tests.history.manual import QUESTIONS
from tests.history.script import at
from tests.stack import Postgres, run_stowage

PARTITIONS = 8
EVENTS_PER_ROUND = 10_000
DAY = 24 * HOUR
END = at("00:00") + DAY  # the manual asks about the day before this
MOVES_PER_NODE = 20


def timed(*arguments):
    started = time.perf_counter()
    result = run_stowage(*arguments, timeout=900)
    if result.returncode:
        sys.exit(result.stderr)
    return round(time.perf_counter() - started, 2)


def churn(objects, events):
    """A listing, and then pods that end and are replaced, each in the five steps that a watcher sees."""
    random, pods = Random(1), [one for one in objects if isinstance(one, Pod)]
    yield objects
    for first in range(len(objects), events, EVENTS_PER_ROUND):
        batch = []
        for serial in range(first, first + EVENTS_PER_ROUND, 5):
            old = pods[index := random.randrange(len(pods))]
            pods[index] = new = replace(old, key=f"{old.shape.namespace}/pod-{serial}", uid=f"{serial:036}")
            pending = replace(new, phase="Pending", ready=False)
            batch += [replace(old, terminating=True), Gone("Pod", old.key), replace(pending, node=""), pending, new]
        yield batch


def replay_speed(folder, nodes, events):
    objects, offsets, count = [*generate("slack", nodes, 1).objects(), Settings(mode="observe")], [0] * PARTITIONS, 0

    def records():
        nonlocal count
        for number, batch in enumerate(churn(objects, events), 1):
            now = END + number * 5 * SECOND
            count += len(batch)
            parts = (
                [*batch, Synced(WATCHED_KINDS)],
                [RoundOpened(number, now, 0)],
                [RoundClosed(number, number - 1, now, "")],
            )
            for writer, part in zip(("watcher", "arbiter", "arbiter"), parts, strict=True):
                for partition, record in pack(part, writer, 1, now, PARTITIONS):
                    yield Stored(partition, offsets[partition], encode(record))
                    offsets[partition] += 1

    with (path := folder / "churn.log").open("wb") as file:
        write_export(file, 0, State(PARTITIONS).checkpoint(), records())
    seconds, rebuild = timed("replay", path), timed("replay", path, "--rebuild", f"sqlite:///{folder}/rebuilt.db")
    return {
        "nodes": nodes,
        "events": count,
        "file_mib": round(path.stat().st_size / 2**20, 1),
        "seconds": seconds,
        "events_per_second": round(count / seconds),
        "rebuild_events_per_second": round(count / rebuild),
    }


def fill(connection, moves, days):
    """Made in SQL, which is many times quicker than sending rows. Each node that went took 20 pods along."""
    is_sqlite, nodes = connection.dialect.name == "sqlite", max(1, moves // MOVES_PER_NODE)

    def insert(table, rows, **columns):
        def time(n):
            seconds = f"({END - days * DAY} + ({n}) * {days * DAY / rows}) / 1000.0"
            if is_sqlite:
                return f"strftime('%Y-%m-%d %H:%M:%f', {seconds}, 'unixepoch')"
            return f"to_timestamp({seconds}) AT TIME ZONE 'UTC'"

        values = ", ".join(value(time) if callable(value) else value for value in columns.values())
        series = f"WITH RECURSIVE s(n) AS (SELECT CAST(0 AS BIGINT) UNION ALL SELECT n + 1 FROM s WHERE n + 1 < {rows})"
        statement = f"INSERT INTO {table.name} ({', '.join(columns)}) {series} SELECT {values} FROM s"
        connection.execute(sa.text(statement.replace(":", r"\:")))

    def now(time):
        return time("n")

    def named(prefix, number, special, which):
        return f"CASE WHEN {number} = {which} THEN '{special}' ELSE '{prefix}' || ({number}) END"

    pool, text = "'pool-' || (n % 5)", f"'{'a message of about the usual length ' * 3}'"
    node, workload, home = named("node-", "n", "node-c", 7), "n * 7919 % 3000", f"n / {MOVES_PER_NODE}"
    # fmt: off
    insert(
        tables.moves, moves, pod="'pod-' || n", uid="'0a1b2c3d-0000-4000-8000-' || n", evicted_at=now, landed_at=now,
        namespace=named("team-", f"{workload} % 40", "shop", 0), workload=named("app-", workload, "web", 0),
        workload_kind="'Deployment'", node=named("node-", home, "node-c", 7), pool=pool, cause="'Underutilized'",
        actor="CASE WHEN n % 4 = 0 THEN 'karpenter' ELSE 'stowage' END", decision=f"'d-' || ({home})",
        planned_node="'node-' || (n % 5000)", actual_node="'node-' || (n % 10000)", successor="'pod-' || (n + 3000)",
    )
    insert(
        tables.nodes, nodes, node=node, uid="'uid-' || n", pool=pool, instance_type="'m.4'", zone="'a'", price="200000",
        capacity_type="'spot'", estimated="0", removed_at=now, actor="'stowage'", cause="'Underutilized'",
    )
    insert(
        tables.decisions, nodes, id="'d-' || n", round="n", decided_at=now, ended_at=now, reason="'Underutilized'",
        message=text, nodes_removed=node, nodes_launched="''", instance_types="''", moves="20", evictions="20",
        expected_saving="200000", realised_saving="190000", outcome_message="''", offsets="'1,2,3,4,5,6,7,8'",
        outcome="CASE WHEN n % 50 = 0 THEN 'failed' ELSE 'done' END",
    )
    insert(tables.decision_nodes, nodes, decision="'d-' || n", name=node, node=node, change="'remove'", pool=pool)
    insert(tables.rounds, nodes * 2, round="n", opened_at=now, offsets="'1,2,3,4,5,6,7,8'", digest="'abcdef'")
    for table, rows, standing, columns in (
        (tables.verdicts, nodes * 5, 5000, {
            "node": named("node-", "n % 5000", "node-d", 7), "round": "n", "pool": pool, "action": "'keep'",
            "reason": "'Budget'", "message": text, "blocker": "'PodDisruptionBudget ' || (n % 300)", "saving": "50000",
        }),
        (tables.unplaced, nodes, 50, {
            "key": "'shop/pod-' || n", "namespace": "'shop'", "pod": "'pod-' || n", "message": text,
        }),
    ):
        until = f"CASE WHEN n < {rows - standing} THEN {{}} END"
        insert(table, rows, since=now, until=lambda time, until=until: until.format(time("n + 1")), **columns)
    insert(
        tables.costs, days * 24 * 60 * 5, since=lambda time: time("n / 5 * 5"), pool=pool, nodes="1000", evictions="9",
        until=lambda time: time("n / 5 * 5 + 5"), cost="200000000 + n % 997 * 10000", floor="150000000",
        target="160000000",
    )
    # fmt: on
    connection.execute(tables.cursor.insert(), {"id": 1, "mark": 1, "time": END})


def query_speed(url, moves, days):
    with Database(url, create=True) as database:
        migrate(database)
        with database.begin() as connection:
            fill(connection, moves, days)
            if not database.is_sqlite:
                connection.exec_driver_sql("ANALYZE")  # as autovacuum would have
        questions = {}
        for number, query in QUESTIONS.items():
            times = []
            for _ in range(3):
                with database.connect() as connection:
                    started = time.perf_counter()
                    rows = run_query(connection, query).rows
                    times.append(time.perf_counter() - started)
            questions[number] = {"ms": round(statistics.median(times) * 1000, 1), "rows": len(rows)}
    commands = ["history", "history --workload shop/web", "history --namespace shop", "history --pool pool-1"]
    commands += ["history --node node-c", "history --pod pod-5000", "report"]
    return {
        "moves": moves,
        "days": days,
        "slowest_ms": max(question["ms"] for question in questions.values()),
        "questions": questions,
        "command_seconds": {command: timed(*command.split(), "--database", url) for command in commands},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--events", type=int, default=1_000_000, help="0 leaves replay out")
    parser.add_argument("--moves", type=int, default=1_000_000)
    parser.add_argument("--days", type=int, default=30, help="that the moves are spread over")
    parser.add_argument("--databases", nargs="*", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    given = parser.parse_args()
    with TemporaryDirectory() as scratch, ExitStack() as servers:
        results = {"replay": replay_speed(Path(scratch), given.nodes, given.events)} if given.events else {}
        for name in given.databases:
            is_sqlite = name == "sqlite"
            url = f"sqlite:///{scratch}/large.db" if is_sqlite else servers.enter_context(Postgres()).create_database()
            results[name] = query_speed(url, given.moves, given.days)
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
