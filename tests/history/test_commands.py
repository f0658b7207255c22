"""`sql`, `history` and `report` on both databases, and the manual's questions."""

import csv
import io
import json

import pytest

from pipeline.model.base import HOUR
from pipeline.store.database import Database
from pipeline.store.history.summary import summarize
from tests.history.manual import QUESTIONS, VIEWS, all_views, ask
from tests.history.script import at, stowage


def time(clock):
    return f"2026-03-02 {clock}.000"


ANSWERS = {
    "1": [(time("03:00:10"), pod, "stowage", "Underutilized", "replace node-a") for pod in ("web-1", "web-2")],
    "2": [(time("03:00:02"), "Budget", "PodDisruptionBudget shop/db", "it allows no eviction")],
    "3": [(time("05:00:06"), "karpenter", "Drifted", 1)],
    "4": [("PodDisruptionBudget shop/db", 1, 547.5)],
    "5": [("Underutilized", "done", 1, 0.7, 0.6), ("Underutilized", "failed", 1, 0.7, 0)],
    "6": [("shop", "web", "stowage", 2), ("ml", "etl", "cloud", 1), ("shop", "api", "karpenter", 1)],
    "7": [("general", 2, 1)],
    "8": [("ml", "train-0", time("02:00:03"), "no instance type has 64 CPU")],
    "9": [
        (time("02:00:03"), 6, 4.2, 0.425),
        (time("03:00:19"), 6, 3.6, 0.425),
        (time("05:00:08"), 5, 2.8, 0.425),
        (time("06:00:04"), 4, 2.6, 0.4),
    ],
    "10": [(time("04:00:02"), "node-b", "the new node did not become Ready", 30, "96,62,65")],
}


@pytest.mark.parametrize("number", ANSWERS | QUESTIONS)
def test_the_manuals_question(night_url, number):
    assert [tuple(row.values()) for row in ask(night_url, QUESTIONS[number])] == ANSWERS[number]


def test_the_views_are_as_documented_and_the_same_on_both_databases(night_on_sqlite, night_on_postgres):
    views = all_views(night_on_sqlite)
    assert {view: list(rows[0]) for view, rows in views.items()} == VIEWS
    assert {row["name"] for row in ask(night_on_sqlite, "SELECT name FROM sqlite_master WHERE type = 'view'")} == set(
        VIEWS
    )
    assert all_views(night_on_postgres) == views


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM history_moves",
        "DROP VIEW pod_moves",
        "SELECT 1; DELETE FROM history_moves",
        "SELECT 1; COMMIT; SET default_transaction_read_only = off; COMMIT; DELETE FROM history_moves; COMMIT",
        "WITH gone AS (DELETE FROM history_moves RETURNING *) SELECT * FROM gone",
        "SELECT * INTO copied FROM pod_moves",
        "CREATE TEMP TABLE copied AS SELECT 1",
        "PRAGMA query_only = off",
        "ATTACH '{file}' AS other",
        "VACUUM INTO '{file}'",
        "COPY history_moves TO '{file}'",
        "SELECT lo_export(1, '{file}')",
        "SELECT set_config('transaction_read_only', 'off', false)",
        "",
    ],
)
def test_sql_changes_nothing(night_url, tmp_path, statement):
    failure = stowage("sql", statement.format(file=tmp_path / "out"), "--database", night_url, status=1)
    assert failure.stderr.startswith("Error: the query")
    assert not list(tmp_path.iterdir())
    assert ask(night_url, "SELECT count(*) AS n FROM pod_moves") == [{"n": 4}]


def test_a_superusers_query_runs_without_its_powers(night_on_postgres):
    assert ask(night_on_postgres, "SELECT current_setting('is_superuser') AS it") == [{"it": "off"}]


def test_a_query_is_taken_as_it_was_typed(night_url):
    query = "\ufeff-- why\r\nSELECT pod, ':x 100%' AS pod FROM pod_moves WHERE pod LIKE 'api%';\r\n"
    result = stowage("sql", "-", "--database", night_url, "-o", "json", input=query.encode())
    assert json.loads(result.stdout) == [{"pod": "api-1", "pod:2": ":x 100%"}]
    assert ask(night_url, "SELECT * FROM pods WHERE 1 = 0") == []
    assert "nothing" in stowage("sql", "SELECT * FROM nothing", "--database", night_url, status=1).stderr


def test_text_stays_text_in_a_spreadsheet_and_a_terminal(night_url):
    query = "SELECT '=1+1' AS \"@a\", ' -2' AS b, -2 AS c, 'x,\"y\"' AS d, NULL AS e, '\x1b[2J[red]' AS f"
    rows = csv.reader(io.StringIO(stowage("sql", query, "--database", night_url, "-o", "csv").stdout))
    assert [row[:5] for row in rows] == [["'@a", "b", "c", "d", "e"], ["'=1+1", "' -2", "-2", 'x,"y"', ""]]
    assert r"\x1b[2J[red]" in stowage("sql", query, "--database", night_url).stdout


def test_a_missing_database_is_not_created(tmp_path):
    assert "no database" in stowage("history", "--database", f"sqlite:///{tmp_path}/x.db", status=1).stderr
    assert not list(tmp_path.iterdir())


WEB = ["decided node-a", "evicted shop/web-1", "evicted shop/web-2"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--workload web", WEB),
        ("--workload shop/deployment/web", WEB),
        ("--workload ml/web", []),
        ("--pod shop/web-2", ["decided node-a", "evicted shop/web-2"]),
        ("--pod api-2", ["evicted shop/api-1"]),
        ("--namespace ml", ["unplaced ml/train-0", "evicted ml/etl-x"]),
        ("--pool batch", ["removed node-f", "evicted ml/etl-x"]),
        ("--node node-a", ["judged node-a", *WEB, "removed node-a"]),
        ("--node node-g", ["decided node-a"]),
        ("--node node-d --since 2026-03-02T05:00", ["kept node-d"]),
        (
            "--pool general --since 2026-03-02T06:00+02:00 --until 2026-03-02T04:30",
            ["decided node-b", "removed node-h"],
        ),
        ("--limit 2", ["advised node-e", "advised node-b"]),
        ("--node '--", []),
    ],
)
def test_history_filters(night_url, flags, expected):
    rows = json.loads(stowage("history", *flags.split(), "--database", night_url, "-o", "json").stdout)
    assert [f"{row['event']} {row['subject']}" for row in rows] == expected


def test_the_report(night_url, tmp_path):
    with Database(night_url, read_only=True) as database, database.connect() as connection:
        whole, late = (summarize(connection, since, 24 * HOUR) for since in (None, at("04:30")))
    assert [(pool.pool, pool.evictions, pool.removals) for pool in whole.pools] == [
        ("batch", {"cloud": 1}, {"cloud": 1}),
        ("general", {"karpenter": 1, "stowage": 2}, {"karpenter": 1, "stowage": 2}),
    ]
    assert [load.name[-1] for load in whole.before] == list("abcdef")
    assert [(load.name[-1], load.requested["cpu"]) for load in whole.after] == [
        ("b", 500), ("d", 500), ("e", 1000), ("g", 500),
    ]  # fmt: skip
    assert [(one.id, one.outcome) for one in whole.decisions] == [("a2", "advice"), ("d2", "failed"), ("d1", "done")]
    assert (late.costs[0].time, late.costs[0].cost, late.decisions_total) == (at("04:30"), 3_600_000, 1)
    for _ in range(2):
        stowage("report", tmp_path / "week.html", "--database", night_url)
    assert "PodDisruptionBudget shop/db" in (tmp_path / "week.html").read_text()
