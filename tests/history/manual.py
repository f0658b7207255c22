"""What docs/sql.md says, for the tests and the benchmark that hold it to its word."""

import json
import re
from pathlib import Path

from tests.history.script import stowage

_PAGE = (Path(__file__).parents[2] / "docs/sql.md").read_text()
QUESTIONS = dict(re.findall(r"### (\d+)\. .*?```sql\n(.*?)```", _PAGE, re.DOTALL))
VIEWS = {
    name: re.findall(r"`(\w+)`", columns)
    for name, columns in re.findall(r"^\| `(\w+)` \|.*\| (.*) \|$", _PAGE.split("## The views")[1].split("##")[0], re.M)
}


def ask(url, query):
    return json.loads(stowage("sql", query, "--database", url, "-o", "json").stdout)


def all_views(url, views=VIEWS):
    return {view: sorted(ask(url, f"SELECT * FROM {view}"), key=str) for view in views}
