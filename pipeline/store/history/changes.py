"""What one step of the log does to the history tables, as plain data."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any

from pipeline.model.base import Millis


class Changes:
    def __init__(self, time: Millis) -> None:
        self.time = time
        # By table and key: a dict, or a struct with the table's columns among its fields.
        self.rows: dict[str, dict[Hashable, Any]] = defaultdict(dict)
        # By table: the subjects whose standing row ends, and when. These are applied before the rows.
        self.ends: dict[str, dict[str, Millis]] = defaultdict(dict)

    def put(self, table: str, key: Hashable, row: Any) -> None:
        self.rows[table][key] = row

    def end(self, table: str, subjects: Iterable[str], time: Millis = 0) -> None:
        self.ends[table].update(dict.fromkeys(subjects, time or self.time))
