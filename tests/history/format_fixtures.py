"""Writes the samples of the current format: `python -m tests.history.format_fixtures`.

Run it when the format's version is raised. The samples of a released version are never written again: they stand for
the files that users hold.
"""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from pipeline.model.events import FORMAT_VERSION
from tests.history.manual import all_views
from tests.history.night import night
from tests.history.script import stowage

SNAPSHOT_TIME = "2026-03-02T07:00"


def write(folder):
    folder.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "stowage.db")
        url = night().embed(f"sqlite:///{path}")
        stowage("replay", "--database", url, "--rebuild", url)
        stowage("log", "export", folder / "night.log", "--database", url)
        (folder / "snapshot.json").write_bytes(stowage("replay", "--database", url, "--at", SNAPSHOT_TIME).stdout_bytes)
        (folder / "views.json").write_text(json.dumps(all_views(url), indent=1) + "\n")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("VACUUM INTO ?", [f"{path}.whole"])
        (folder / "stowage.db.gz").write_bytes(gzip.compress(Path(f"{path}.whole").read_bytes(), mtime=0))


if __name__ == "__main__":
    write(Path(__file__).with_name(f"format-{FORMAT_VERSION}"))
