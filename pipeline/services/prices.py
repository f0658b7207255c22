"""Notices when the catalog's file changes, as a mounted ConfigMap does."""

import time
from pathlib import Path

import structlog

from pipeline.model.base import StowageError
from pipeline.model.catalog import Catalog
from pipeline.watcher.catalog import read_catalog

logger = structlog.get_logger()

_LOOK_SECONDS = 5


class CatalogFile:
    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._next_look = 0.0
        self._seen: tuple[int, int] | None = None
        self._loaded: tuple[int, int] | None = None

    def if_changed(self) -> Catalog | None:
        """The catalog at first, and after each change. One that cannot be read leaves the last in force."""
        if self._path is None or time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + _LOOK_SECONDS
        try:
            details = self._path.stat()
            before, self._seen = self._seen, (details.st_mtime_ns, details.st_size)
            # A file that differs from one look to the next may be half written.
            if self._seen == self._loaded or before not in (None, self._seen):
                return None
            self._loaded = self._seen
            return read_catalog(self._path)
        except (OSError, StowageError) as error:
            logger.warning("the catalog cannot be read, so the last one stays in force", error=str(error))
            return None
