"""Structured logs on stderr, ours and the libraries' alike."""

import logging
import sys
import time
from collections.abc import Iterable

import structlog
from structlog.typing import EventDict, Processor

_QUIET_SECONDS = 10
_FAUST = "pipeline.processors.group"  # faust names each logger after the module of its class, so ours too


def _is_ours(logger: str) -> bool:
    return logger.startswith("pipeline") and logger != _FAUST


class _Throttle(logging.Filter):
    """While a broker is down, its clients log over a hundred errors a second."""

    def __init__(self) -> None:
        super().__init__()
        self._last: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, now = (record.pathname, record.lineno), time.monotonic()
        is_shown = _is_ours(record.name) or now - self._last.get(place, -_QUIET_SECONDS) >= _QUIET_SECONDS
        if is_shown:
            self._last[place] = now
        return is_shown


def configure(level: str, as_json: bool, secrets: Iterable[str | None]) -> None:
    hidden = [secret for secret in secrets if secret]

    def redact(_: object, __: str, event: EventDict) -> EventDict:
        """Our own messages leave passwords out. This is for text that comes from elsewhere."""
        for key in ("error", "exception") if _is_ours(event["logger"]) else ("event", "exception"):
            for secret in hidden if key in event else ():
                event[key] = str(event[key]).replace(secret, "***")
        return event

    common: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso", utc=True, key="time"),
        structlog.processors.format_exc_info,
        redact,
    ]
    formatter = structlog.stdlib.ProcessorFormatter
    render: Processor = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), timestamp_key="time", repr_native_str=True)
    )
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, *common, formatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
        wrapper_class=structlog.stdlib.BoundLogger,
    )
    handler = logging.StreamHandler()
    handler.setFormatter(formatter(foreign_pre_chain=common, processors=[formatter.remove_processors_meta, render]))
    handler.addFilter(_Throttle())
    # The level applies to us alone: at lower ones the libraries log whole requests, credentials included.
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger("pipeline").setLevel(level.upper())
    logging.getLogger(_FAUST).setLevel(logging.ERROR)
    logging.captureWarnings(True)
